# shellcheck shell=sh
# Cuts the devel stage down to what the runtime stage needs.
set -eu
libraries=/hpcbuild/runtime/libraries
soname() { sed 's/\(\.so\.[0-9]*\).*/\1/'; }
case $1 in
  trim) # FOLDER [GLOB...]: remove what only a build needs
    cd "$2"
    shift 2
    # shellcheck disable=SC2048,SC2086 # the globs are expanded here
    rm -rf include lib*/cmake lib*/pkgconfig share/aclocal share/doc share/man $*
    find . ! -type d -regextype posix-extended -regex '.*\.(a|la|h|hh|hpp|cuh|inl|c|cc|cpp|cu|pxd|pyx)' -delete
    ;;
  strip) # FOLDER: remove debug information, and keep the symbols that backtraces name
    find "$2" -type f \( -perm /111 -o -name '*.so*' \) -exec strip --strip-debug {} + 2>/dev/null || true
    ;;
  gather) # SUPPLIERS GLOBS FOLDER...: the libraries in GLOBS, and those in SUPPLIERS that they or the folders link
    suppliers=$(for folder in $2; do readlink -f "$folder" || true; done)
    # shellcheck disable=SC2086 # the globs are expanded here
    ls -d $3 /dev/null 2>/dev/null >/hpcbuild/loaded || true
    shift 3
    mkdir -p $libraries
    find "$@" /dev/null -type f \( -perm /111 -o -name '*.so*' \) | cat - /hpcbuild/loaded |
      xargs -d '\n' ldd 2>/dev/null | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
      while read -r path; do
        for folder in $suppliers; do case $(readlink -f "$path") in "$folder"/*) echo "$path" ;; esac; done
      done | cat - /hpcbuild/loaded | while read -r path; do
        [ -f "$path" ] || continue
        real=$(readlink -f "$path")
        [ -e "$libraries/${real##*/}" ] || cp "$real" $libraries
        [ "${path##*/}" = "${real##*/}" ] || ln -sf "${real##*/}" "$libraries/${path##*/}"
      done
    ;;
  supply) # FOLDER: put there the gathered libraries that this base lacks
    mkdir -p "$2"
    present=$({ ldconfig -p | awk '{ print $1 }' && ls "$2/"; } | soname)
    for path in "$libraries"/*; do
      [ -e "$path" ] || continue
      echo "$present" | grep -qxF "$(basename "$(readlink -f "$path")" | soname)" || cp -P "$path" "$2/"
    done
    ;;
esac
