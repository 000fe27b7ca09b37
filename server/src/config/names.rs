//! The names that a setting goes by, in the file and among the variables: ours, and OpenHands'.

use super::shape::Shape;

/// OpenHands' variables, and the keys that they set.
pub const OLDER_VARIABLES: &[(&str, &str)] = &[
    ("SANDBOX_RUNTIME_CONTAINER_IMAGE", "image"),
    ("NO_CHANGE_TIMEOUT_SECONDS", "openhands.no_change_timeout_seconds"),
    ("OPENHANDS_ACTION_TIMEOUT", "timeouts.initial_seconds"),
    ("OPENHANDS_MAX_ACTION_TIMEOUT", "timeouts.max_seconds"),
    ("OPENHANDS_RUN_ADAPTIVE_MULTIPLIER", "timeouts.multiplier"),
    ("OPENHANDS_RUN_MAX_ATTEMPTS", "timeouts.max_attempts"),
    ("OPENHANDS_PACKAGE_CMD_MIN_TIMEOUT", "timeouts.package_min_seconds"),
];
/// Holds a list, or with `_0`, `_1` and so on one item each.
const OLDER_ORIGINS_VARIABLE: &str = "OH_ALLOW_CORS_ORIGINS";
pub const ORIGINS_KEY: &str = "browser.allowed_origins";
/// A switch, where ours is a word.
pub const OLDER_REPLAY_KEY: &str = "retry_on_unrecoverable_runtime_error";

/// Of two names for one key in one source, the newer wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    Oldest,
    Older,
    Current,
}

/// The key that a name in the file stands for. One in a table of ours may turn out not to exist.
pub fn key_of_file_name(name: &str) -> Option<(Age, String)> {
    let first_part = name.split('.').next()?;
    if Shape::of("").keys().contains(&first_part) {
        return Some((Age::Current, name.to_owned()));
    }
    // OpenHands' own file has these at the top, or in one of two tables.
    let flat = name.strip_prefix("sandbox.").or(name.strip_prefix("core.")).unwrap_or(name);
    if let Some(key) = flat.strip_prefix("runtime_recovery_") {
        return Some((Age::Older, format!("provider_recovery.{key}")));
    }
    let key = match flat {
        OLDER_REPLAY_KEY => "recovery.replay".to_owned(),
        "provider_retry_skip_windows" => "provider_recovery.quiet_windows".to_owned(),
        _ => format!("provider_recovery.{}", flat.strip_prefix("provider_retry_")?),
    };
    Some((Age::Oldest, key))
}

/// The same for a variable: `LIFEBOAT_<KEY>`, `LIFEBOAT_<TABLE>_<KEY>`, or one of OpenHands'.
pub fn key_of_variable(name: &str) -> Option<(Age, String)> {
    if is_older_origins_variable(name) {
        return Some((Age::Older, ORIGINS_KEY.to_owned()));
    }
    if let Some((_, key)) = OLDER_VARIABLES.iter().find(|(older, _)| *older == name) {
        return Some((Age::Older, (*key).to_owned()));
    }
    let lowercase = name.strip_prefix("LIFEBOAT_")?.to_lowercase();
    let key = Shape::of("").keys().iter().find_map(|&first_part| match Shape::of(first_part) {
        Shape::Table(_) => Some(format!("{first_part}.{}", lowercase.strip_prefix(first_part)?.strip_prefix('_')?)),
        _ => (first_part == lowercase).then(|| lowercase.clone()),
    })?;
    Some((Age::Current, key))
}

pub fn is_older_origins_variable(name: &str) -> bool {
    let is_index = |rest: &str| rest.strip_prefix('_').is_some_and(|index| index.parse::<u32>().is_ok());
    name.strip_prefix(OLDER_ORIGINS_VARIABLE).is_some_and(|rest| rest.is_empty() || is_index(rest))
}
