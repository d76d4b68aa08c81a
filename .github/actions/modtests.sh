# What the actions modtests-plan, modtests-shard and modtests-report share.
# It is no action itself: `uses: ./...` would be looked for in the workspace, and not beside them.
# shellcheck shell=bash
set -eo pipefail

fail() {
  echo "::error title=modtests::$1"
  echo "$1" >> "$GITHUB_STEP_SUMMARY"
  exit 1
}

output() { echo "$1=$2" >> "$GITHUB_OUTPUT"; }

# Prints the first of these commands, anywhere on PATH, for which the Python expression $1 holds.
python_with() {
  local test=$1 path
  shift
  while IFS= read -r path; do
    if "$path" -c "import importlib.metadata, importlib.util, sys; sys.exit(not ($test))" \
      < /dev/null &> /dev/null; then
      echo "$path"
      return
    fi
  done < <(type -ap "$@")
  return 1
}

NEW_ENOUGH='sys.version_info >= (3, 11)'
HAS_TORCH='importlib.util.find_spec("torch")'
HAS_NOX='[*map(int, importlib.metadata.version("nox").split(".")[:3])] >= [2025, 2, 9]'

# Each action's first step, before any of the repository's code has run.
look() {
  if [ "$GITHUB_EVENT_NAME" = pull_request_target ]; then
    fail "modtests refuses pull_request_target, which tests the default branch and not the pull request. Use pull_request."
  fi

  local folder=${DIRECTORY%/}
  folder=${folder#./}
  [ "$folder" != . ] || folder=
  if [[ /$folder/ == //?* || /$folder/ == */../* || ! -d ./$folder ]]; then
    fail "The working-directory '$DIRECTORY' is no folder of the checkout. Give a relative path without '..'."
  fi
  output folder "${folder:+$folder/}"
  output in-name "${folder:+@${folder//\//-}}"

  local backend=${SHARD%-*}
  [ "$backend" != sim ] || backend=cpu
  output build "$backend"

  # One call may hold cpu, on a runner without torch, and cuda, on one with it.
  if [ "$NO_VENV" = true ] && [ "$backend" = cpu ] && [ "$MODTESTS_TORCH" != none ] \
    && ! python_with "$HAS_TORCH" python python3 > /dev/null; then
    echo "This runner has no torch, so $SHARD gets an environment in spite of no-venv."
  elif [ "$NO_VENV" = true ]; then
    output no-venv --no-venv
  fi

  # In a container the workspace belongs to another user, and git would refuse to read it.
  if [ -n "$CONTAINER" ] && type git &> /dev/null; then
    git config --global --add safe.directory "$GITHUB_WORKSPACE"
  fi
}

# Outputs a Python that has nox, of $VERSION if that can be had. The runner's own is not changed.
install_nox() {
  local home=$RUNNER_TEMP/modtests-nox-$RANDOM python minor
  minor=$(cut -d. -f1,2 <<< "$VERSION")
  python=$(python_with "$NEW_ENOUGH" "$SET_UP" "python$minor") \
    || python=$(python_with "$NEW_ENOUGH and sys.version.startswith('$minor.')" python python3) \
    || python=$(python_from_uv "$home-python") \
    || python=$(any_python) \
    || fail "This runner has no Python 3.11 or later. Put one on PATH, or put uv there to fetch it."

  if ! python_with "$HAS_NOX" "$python" > /dev/null; then
    export_variables
    local base=$python nox='nox>=2025.2.9'
    "$base" -m venv --without-pip "$home"
    python=$(python_with True "$home/bin/python" "$home/Scripts/python.exe")
    # Debian's Python lacks ensurepip, and uv's lacks pip.
    if "$python" -m ensurepip &> /dev/null; then
      "$python" -m pip install --quiet "$nox"
    elif "$base" -m pip --version &> /dev/null; then
      "$base" -m pip --python "$python" install --quiet "$nox"
    elif type uv &> /dev/null; then
      uv pip install --quiet --python "$python" "$nox"
    else
      fail "Cannot install nox, since $base has no pip. Install python3-venv or uv on this runner."
    fi
  fi
  output python "$python"
}

python_from_uv() {
  [ -n "$VERSION" ] && type uv &> /dev/null \
    && uv venv --quiet --no-project --python "$VERSION" "$1" >&2 \
    && python_with "$NEW_ENOUGH" "$1/bin/python" "$1/Scripts/python.exe"
}

any_python() {
  local python
  python=$(python_with "$NEW_ENOUGH" python python3 python3.{11..20}) || return
  if [ -n "$VERSION" ]; then
    echo "::warning title=Another Python::This runner cannot get Python $VERSION, so the job uses $("$python" -V). Set python-version to '' to make that the rule." >&2
  fi
  echo "$python"
}

# Exports the NAME=value lines of $MODTESTS_ENV and $MODTESTS_SECRETS, for this step alone.
export_variables() {
  local text line number
  for text in MODTESTS_ENV MODTESTS_SECRETS; do
    number=0
    while IFS= read -r line; do
      number=$((number + 1))
      line=${line%$'\r'}
      if [[ $line =~ ^[[:space:]]*([A-Za-z_][A-Za-z0-9_]*)=(.*)$ ]]; then
        line=${BASH_REMATCH[2]}
        # GitHub hides the whole line, and would show the value alone.
        [[ $text == MODTESTS_ENV || -z $line ]] || echo "::add-mask::${line//%/%25}"
        export "${BASH_REMATCH[1]}=$line"
      elif [[ ! $line =~ ^[[:space:]]*(#|$) ]]; then
        fail "Line $number of $text, the workflow's env, is not NAME=value. A value takes one line."
      fi
    done <<< "${!text}"
    unset "$text"
  done
}

nox() {
  export_variables
  # Cancelling signals a step's first process alone, hence `exec`, here and in the step.
  exec "$MODTESTS_PYTHON" -m nox ${MODTESTS_NO_VENV:+"$MODTESTS_NO_VENV"} "$@"
}

"$@"
