# shellcheck shell=sh
# Keeps apart the files of components whose prefix holds other files too.
set -eu
list() { find "$1" ! -type d -printf '%C@ %p\n' | LC_ALL=C sort; }
case $1 in
  before) # PREFIX
    mkdir -p "$2"
    list "$2" >/hpcbuild/before
    ;;
  collect) # PREFIX NAME: copy what was written since then to /hpcbuild/out/NAME
    out=/hpcbuild/out/$3
    mkdir -p "$out/share/hpcbuild"
    list "$2" | LC_ALL=C comm -13 /hpcbuild/before - | cut -d ' ' -f 2- >"$out/share/hpcbuild/$3.files"
    cut -c "$((${#2} + 2))-" "$out/share/hpcbuild/$3.files" | tar -C "$2" --verbatim-files-from -cT - | tar -C "$out" -x
    ;;
  compare) # LIST...
    shift
    awk '{ name = FILENAME; gsub(/.*\/|\.files$/, "", name) }
      $0 in writer { print "hpcbuild: error: " writer[$0] " and " name " both write " $0; clash = 1 }
      { writer[$0] = name }
      END { exit clash }' "$@"
    ;;
esac
