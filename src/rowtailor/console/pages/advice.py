"""Rewords an error's advice for the console, whose users have no command line."""

import re

START_OVER, SNAPSHOT_AGAIN = "“Start over”", "“Snapshot again”"

_REWORDINGS = [
    (re.compile(pattern), words)
    for pattern, words in (
        (r"(?m)^(error: )?(\.\w+\.yaml:)?(\d+: )?error(\[[\w-]+\])?: ", ""),
        (r"(?m)^  fix: ", ""),
        (r"\bRun (?=`rowtailor (reset|resnapshot))", "Use "),
        (r"\b(stop all workers and )?run (?=`rowtailor (reset|resnapshot))", "use "),
        (r"start over with `rowtailor reset`", f"use {START_OVER}"),
        (r"`rowtailor reset`(, then run again|, and then the pipeline again)?", START_OVER),
        (r"`rowtailor resnapshot SPEC ([^`]*?)( --sink NAME)?`", rf"{SNAPSHOT_AGAIN} for \1"),
        (r"`rowtailor resnapshot`", SNAPSHOT_AGAIN),
        (r", and then the pipeline\.", "."),
        (r",? and run again(?=[.:])", ""),
        (r"(use )?another --state-dir", "have an admin undeploy it"),
        (r"Give each deployment its own --state-dir.*", f"Pause it, use {START_OVER}, and deploy."),
        (r" If it is this pipeline's, pass the --state-dir[^.]*\.", ""),
        (r"Give the --state-dir that `rowtailor run` has", "Let the pipeline run first"),
        (r", (or|and) (choose|give) [\w ]* --state-dir", ""),
        (r"Run `rowtailor run` first", "Let the pipeline run first"),
        (r"`rowtailor discover` lists", "the wizard's Tables step lists"),
        (r"run `discover` again", "choose it in the wizard's Tables step"),
        (r"Take its id from `rowtailor dead-letters list`", "It may be delivered or discarded"),
        (r"Pass --schemas FILE", "Upload a schema file in the wizard's Tables step"),
        (r"What is left out comes from AWS.*", "The login for S3. It needs both keys."),
        (r"with --sink", "of the sinks"),
        (r"Test it on saved events, with `rowtailor apply`", "Try it in a test environment"),
        (r"with `rowtailor run` on a test database", "in a test environment"),
        (r"`--format (\w+)`", r"`format: \1`"),
        (r"Run (again )?with --debug[^.]*", "Export the spec, and run it with --debug on a server"),
        (r" --debug shows [^.]*\.", ""),
    )
]


def for_console(advice: str) -> str:
    for pattern, words in _REWORDINGS:
        advice = pattern.sub(words, advice)
    return advice
