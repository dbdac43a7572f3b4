# shellcheck shell=sh
# Usage: unpack.sh tar|zip ARCHIVE FOLDER. A lone top folder in the archive becomes FOLDER.
set -eu
mkdir -p "$3.new"
if [ "$1" = zip ]; then unzip -q "$2" -d "$3.new"; else tar --no-same-owner -xf "$2" -C "$3.new"; fi
top=$3.new/$(ls -A "$3.new")
if [ -d "$top" ] && [ ! -L "$top" ]; then mv "$top" "$3" && rm -rf "$3.new"; else mv "$3.new" "$3"; fi
