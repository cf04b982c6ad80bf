name: ggufscope check
description: Check GGUF models, annotate the run, and write a job summary.
inputs:
  sources:
    description: Files, globs, folders or hf:// names, one on each line.
    required: true
  strict:
    description: With "true", warnings fail too. Otherwise the settings file decides.
    default: "false"
  arguments:
    description: More arguments for `ggufscope check`, one on each line.
    default: ""
outputs:
  reports:
    description: A folder with check.html, check.json, check.sarif and check.xml.
    value: ${{ steps.check.outputs.reports }}
runs:
  using: composite
  steps:
    # An environment of its own, so that the one that converts the models is left alone.
    - name: Install ggufscope
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/ggufscope"
        "$RUNNER_TEMP/ggufscope/bin/pip" install --quiet "$GITHUB_ACTION_PATH/../../.."
    - name: Check the models
      id: check
      shell: bash
      env:
        SOURCES: ${{ inputs.sources }}
        STRICT: ${{ inputs.strict }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        reports=$(mktemp -d "$RUNNER_TEMP/ggufscope-reports.XXXXXX")
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        command=(check --format github --report "markdown=$reports/check.md")
        for report in html=check.html json=check.json sarif=check.sarif junit=check.xml; do
          command+=(--report "${report/=/=$reports/}")
        done
        case $STRICT in
          true | True | TRUE) command+=(--strict) ;;
          false | False | FALSE) ;;
          *) echo "::error::strict must be true or false"; exit 2 ;;
        esac
        while read -r line; do
          if [ -n "$line" ]; then command+=("$line"); fi
        done <<< "$ARGUMENTS"
        command+=(--)
        # Python expands the globs, since the bash of macOS has no **.
        expand='
        import glob, os, sys
        for name in filter(None, map(str.strip, os.environ["SOURCES"].splitlines())):
            as_typed = "://" in name or os.path.lexists(name)
            for path in [name] if as_typed else sorted(glob.glob(name, recursive=True)) or [name]:
                sys.stdout.buffer.write(os.fsencode(path) + b"\0")
        '
        while IFS= read -r -d '' path; do command+=("$path"); done < <(python3 -I -c "$expand")
        status=0
        "$RUNNER_TEMP/ggufscope/bin/ggufscope" "${command[@]}" || status=$?
        if [ -f "$reports/check.md" ]; then cat "$reports/check.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
