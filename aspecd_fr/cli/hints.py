"""The library's messages name no option, so the command line adds the one that helps."""

_HINTS = {
    "ambiguous": "choose one with --face N, or a manifest's face column",
    "download_failed": "a folder elsewhere is named with --pack",
    "erasures_needed": "name it with --erasures FILE; `aspecd-fr copy` would bring everyone back",
    "forgotten": "--again enrols them all the same",
    "many_leavers": "--dry-run shows who they are, and --expect N confirms their number",
    "not_them": "if the earlier photos are wrong, use --replace",
    "outdated_list": "correct the list, or confirm the number of leavers with --expect N",
    "replaced": "list the new photos, or enrol these with `enroll --person`",
    "renamed": "correct the list, or use --again",
    "foreign_template": "name its pack with --pack, or its key with --key",
    "needs_old_distance": "that is, --old-distance",
    "mixed_people": "if each photo in a folder is another person, name the photos, as in FOLDER/*",
    "needs_metric": "that is, --metric and, if it applies, --normalised",
    "no_names": "or give them with --labels",
    "needs_out": "name it with --out",
    "no_attribute": "that is, --suppress",
    "no_key": "name its file with --key or in ASPECD_FR_KEY",
    "no_lock": "leave out --key, and unset ASPECD_FR_KEY",
    "unnamed_recogniser": "name what did with --recogniser",
    "other_recogniser": "name its pack with --pack",
    "unknown_encoding": "or name its encoding, such as --encoding cp1252 or --encoding cp1251",
}


def with_hint(message: object, code: str | None) -> str:
    """For an error, or for the reason why an input was skipped."""
    return f"{message}; {_HINTS[code]}" if code in _HINTS else str(message)
