# shellcheck shell=sh
# Usage: isolate.sh FOLDER PREFIX PRIVATE. Installs the conda packages in FOLDER at PREFIX. Their dependencies are in
# the subfolder PRIVATE, and only they see those: conda's OpenSSL, zlib or libstdc++ must not hide the distro's.
set -eu
cd "$1"
libraries=$1/$3/lib
rm -rf CACHEDIR.TAG etc/conda libexec sbin share/doc share/man
binaries() { find "$@" -type f -exec file --no-pad {} + | sed -n 's/: ELF .*dynamically linked.*//p'; }
binaries . -path ./private -prune -o | xargs -r -d '\n' -n 1 "$3/bin/patchelf" --add-rpath "$2/$3/lib"

# Of the dependencies, keep just the libraries that are linked, and the folders of plug-ins.
used=$({ binaries . -path ./private -prune -o && binaries "$libraries" -mindepth 2; } |
  LD_LIBRARY_PATH=$1/lib:$libraries xargs -d '\n' ldd | awk '$2 == "=>" { print $3 }' | sort -u | xargs readlink -f)
find "$libraries" -maxdepth 1 -type f | grep -vxF "$used" | xargs -r -d '\n' rm
find "$libraries" -maxdepth 1 \( -xtype l -o -name cmake -o -name pkgconfig \) -exec rm -r {} +
find "$3" -mindepth 1 -maxdepth 1 ! -name lib -exec rm -r {} +
mkdir -p "$2"
cp -a . "$2"
