# shellcheck shell=bash
# Shared by the launch scripts. Each takes its own flags, then `--`, then a jaxmem command.

print_only=false

fail() {
  echo "${0##*/}: $1" >&2
  exit 2
}

# The comment at the top of the calling script is its help.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# Sets a variable for each --name=value among the allowed names, then `command` and its `flags`.
parse() {
  local allowed=" $1 " flag
  shift
  while (($#)) && [[ $1 != -- ]]; do
    flag=${1%%=*}
    flag=${flag#--}
    case $1 in
      -h | --help) usage && exit ;;
      --print) print_only=true ;;
      --*=*)
        [[ $allowed == *" $flag "* ]] || fail "unknown flag --$flag; jaxmem's flags go after --"
        printf -v "$flag" %s "${1#*=}"
        ;;
      *) fail "unexpected argument '$1'; jaxmem's flags go after --" ;;
    esac
    shift
  done
  (($# > 1)) || fail "give a jaxmem command and its flags after --"
  shift
  [[ $1 != -* ]] || set -- train "$@"
  # shellcheck disable=SC2034  # The callers use them.
  command=$1 flags=("${@:2}")
}

# One line that a POSIX shell reads back as these words.
quoted() {
  local word line="" quote="'\\''"
  for word; do
    [[ $word =~ ^[[:alnum:]_./:=,@%+-]+$ ]] || word="'${word//\'/$quote}'"
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

# Takes the place of the script, so that signals reach the command.
launch() {
  if $print_only; then
    quoted "$@"
  else
    exec "$@"
  fi
}
