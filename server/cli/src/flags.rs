//! Parsers of the flags that several commands have.

pub fn pair(given: &str) -> Result<(String, String), &'static str> {
    let (name, value) = given.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn variable(given: &str) -> Result<(String, String), &'static str> {
    if given.is_empty() || given.contains('=') {
        return pair(given);
    }
    Ok((given.to_owned(), std::env::var(given).map_err(|_| "there is no such variable here; give NAME=VALUE")?))
}

/// JSON would turn `inf` and `nan` into null, which means no limit.
pub fn amount(given: &str) -> Result<f64, &'static str> {
    given.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above 0")
}
