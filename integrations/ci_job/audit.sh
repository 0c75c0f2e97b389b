#!/usr/bin/env bash
# Audit a table in CI: bash audit.sh FILE --target COLUMN [other options of poisonguard scan]
# Writes summary.md and report.html, and exits with 0 if passed, 1 if blocked, 2 on an error.
set -u

output=$(poisonguard scan "$@" --no-track --report report.html 2>&1)
status=$?
case $status in
  0) outcome="passed" ;;
  1) outcome="blocked" ;;
  *) outcome="could not be audited" ;;
esac

# The output quotes the data. Indented, it stays text in markdown. It is kept out of the job's
# log, where a CI runner would obey the commands that a cell can spell.
printf '## Training data: %s\n\n    %s\n' "$outcome" "${output//$'\n'/$'\n    '}" >summary.md
cat summary.md >>"${GITHUB_STEP_SUMMARY:-/dev/null}"
echo "Training data: $outcome. See summary.md."
exit $status
