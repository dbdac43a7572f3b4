#!/bin/sh
# `hpcbuild test --here`, for an image that has no hpcbuild of its own. It runs the checks in image.json.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329 # the manifest's lines set and call these
folder=$(cd "${0%/*}/../share/hpcbuild" && pwd)
case $* in
  'test --here' | 'test --here --require-gpu' | 'test --require-gpu --here') ;;
  *) echo "error: this hpcbuild only does: test --here [--require-gpu]. Install the whole one for more." >&2 && exit 2 ;;
esac
gpus=$(timeout 30 nvidia-smi --query-gpu=name,compute_cap --format=csv,noheader 2>/dev/null | grep ', *[0-9]*\.[0-9]$')
case ${gpus:+some}$* in
  test*--require-gpu*) echo "error: --require-gpu was given, and there is no GPU" >&2 && exit 3 ;;
esac
rmdir "$(mktemp -d 2>/dev/null)" 2>/dev/null || export TMPDIR=/dev/shm
obstacle=$([ -n "$gpus" ] || echo "there is no GPU") passed=0 failed=0 skipped=0

report() { # STATUS NAME DETAIL
  eval "$1=\$(($1 + 1))"
  printf '%-7s %s%s\n' "$1" "$2" "${3:+: $3}"
}
compare() {
  [ -n "$gpus" ] && [ -n "$native_on" ] || return 0
  misfit=$(echo "$gpus" | awk -F ', *' -v native=" $native_on " -v jit="${jit_from:-9999}" '
    { sm = $NF; sub(/\./, "", sm) } !index(native, " " sm " ") && sm + 0 < jit + 0 { print $1 " is SM " sm; exit }')
  [ -z "$misfit" ] || obstacle="the image has no code for this GPU"
  report "$([ -z "$misfit" ] && echo passed || echo failed)" "GPU against the image's SM list" "$misfit"
}
check() { # NAME RUN GPU STUB SECONDS, then +TEXT that the output must have, and -TEXT that it must not
  [ -z "$3" ] || [ -z "$obstacle" ] || { report skipped "$1" "$obstacle" && return; }
  name=$1 lent=$([ -z "$4" ] || [ -n "$gpus" ] || echo "$folder/stubs")
  output=$(
    [ -z "$lent" ] || export LD_LIBRARY_PATH="$lent${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    timeout -k 5 "$5" /bin/sh -c "$2" 2>&1 </dev/null
    status=$? && echo . && exit $status
  )
  status=$? output=${output%.}
  case $status in 0) fault= ;; 124) fault="no result in $5 seconds" ;; *) fault="exit status $status" ;; esac
  shift 5
  for rule; do
    case $output in *"${rule#?}"*) wrong=- how=has ;; *) wrong=+ how=lacks ;; esac
    case $rule in "$wrong"*) fault=${fault:-"the output $how '${rule#?}'"} ;; esac
  done
  [ -n "$fault" ] || { report passed "$name" "${lent:+with the driver stub}" && return; }
  report failed "$name" "$fault"
  printf '%s\n' "$output" | tail -n 15 | sed 's/^/        /'
}

# The manifest has one check a line. Each becomes a call, with every JSON text as one quoted word.
calls=$(awk '
  function word(json,  at, sign, text) {
    for (at = 2; at < length(json); at++) {
      sign = substr(json, at, 1)
      if (sign == "\\" && (sign = substr(json, ++at, 1)) == "u") {
        sign = sprintf("%c", substr(json, at + 3, 1) * 16 + index("123456789abcdef", substr(json, at + 4, 1)))
        at += 4
      } else if (sign ~ /[bfnrt]/ && escaped(json, at)) sign = substr("\b\f\n\r\t", index("bfnrt", sign), 1)
      text = text (sign == "\047" ? "\047\\\047\047" : sign)
    }
    return "\047" text "\047"
  }
  function escaped(json, at) { return match(substr(json, 1, at - 1), /\\+$/) && RLENGTH % 2 }
  /^  "(native_on|jit_from)"/ { name = $1; gsub(/[":]/, "", name); gsub(/[^0-9 ]/, ""); $1 = $1; print name "=\"" $0 "\"" }
  /^  "workdir"/ { sub(/^[^:]*: /, ""); sub(/,$/, ""); print "cd " word($0) " || exit"; next }
  /^  "/ { in_checks = /^  "checks"/; if (in_checks) print "compare" }
  in_checks && /^    [{]/ {
    split("", value); value["run"] = value["gpu"] = value["driver_stub"] = "\"\""; value["timeout"] = 120; rules = ""
    for (rest = $0; match(rest, /"([^"\\]|\\.)*"|true|[0-9]+/); ) {
      token = substr(rest, RSTART, RLENGTH); rest = substr(rest, RSTART + RLENGTH)
      if (rest ~ /^:/) key = substr(token, 2, length(token) - 2)
      else if (key == "expect" || key == "reject") rules = rules (key == "expect" ? " +" : " -") word(token)
      else value[key] = token ~ /^"/ ? word(token) : token
    }
    print "check", value["name"], value["run"], value["gpu"], value["driver_stub"], value["timeout"] rules
  }' "$folder/image.json") || exit 2
eval "$calls"
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ]
