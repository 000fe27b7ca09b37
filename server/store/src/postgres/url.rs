//! Where the database is. No way of showing it includes the password.

use std::{fmt, str::FromStr};

use serde::Deserialize;
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};

/// Those of libpq's that sqlx honours. It would ignore any other, even one that asks for more safety, and log its value.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct DatabaseUrl(pub(super) PgConnectOptions);

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let url = url.trim();
        let scheme_is_known = |scheme: &str| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql");
        let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| scheme_is_known(scheme)) else {
            return Err("must be an address such as postgres://user:password@host/database".into());
        };
        // Otherwise a part of the password would be taken for the host or the database, and shown.
        if rest.split_once(['/', '?', '#']).is_some_and(|(_, after_host)| after_host.contains('@')) {
            return Err("has `@` after the host; in a password write `/` as %2F, `?` as %3F and `#` as %23".into());
        }
        let query = rest.split_once('?').map_or("", |(_, query)| query);
        let names: Vec<_> = query.split_terminator('&').filter_map(|pair| pair.split('=').next()).collect();
        // It goes unnamed, as it may be the end of a password.
        if !names.iter().all(|name| PARAMETERS.contains(name)) {
            return Err(format!("has a parameter that is none of {}", PARAMETERS.join(", ")));
        }
        let mut options: PgConnectOptions =
            url.parse().map_err(|error| format!("is no PostgreSQL address ({error})"))?;
        if options.get_host().contains(',') {
            return Err("has several hosts; give one name that leads to the primary".into());
        }
        // As in libpq. sqlx would take any certificate.
        if matches!(options.get_ssl_mode(), PgSslMode::Require) && names.contains(&"sslrootcert") {
            options = options.ssl_mode(PgSslMode::VerifyCa);
        }
        let name = options.get_application_name().unwrap_or("lifeboat").to_owned();
        // Older PgBouncers refuse a client that sets `extra_float_digits`, and no float is stored.
        Ok(Self(options.application_name(&name).extra_float_digits(None).disable_statement_logging()))
    }
}

impl TryFrom<String> for DatabaseUrl {
    type Error = String;

    fn try_from(url: String) -> Result<Self, String> {
        url.parse()
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, port) = (self.0.get_username(), self.0.get_port());
        let host = self.0.get_socket().map_or(self.0.get_host().into(), |socket| socket.to_string_lossy());
        write!(out, "postgres://{user}@{host}:{port}/{}", self.0.get_database().unwrap_or(user))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_shows_its_password_whether_it_is_taken_or_refused() {
        for (url, taken) in [
            ("postgres://me:hunter2@db:5433/boat", true),
            (" PostgreSQL://me@db/boat?password=hunter2\r\n", true),
            ("postgres://me:12/hunter2@db/boat", false),
            ("postgres://me:hunter2@db:port/boat", false),
            ("postgres://me@db/boat?sslmode=verify-full&sslrootcert=ca.pem", true),
            ("postgres://me@db/boat?sslpassword=hunter2", false),
            ("postgres://me@db/boat?password=12&hunter2", false),
            ("postgres://me:hunter2@one,two/boat", false),
            ("mysql://me:hunter2@db/boat", false),
            ("host=db password=hunter2", false),
        ] {
            let parsed = url.parse::<DatabaseUrl>();
            assert_eq!((parsed.is_ok(), format!("{parsed:?}").contains("hunter2")), (taken, false), "{parsed:?}");
        }
    }

    #[test]
    fn a_root_certificate_is_used_even_if_tls_is_only_required() {
        let mode = |query| format!("postgres://db?{query}").parse().map(|url: DatabaseUrl| url.0.get_ssl_mode());
        assert!(matches!(mode("sslmode=require"), Ok(PgSslMode::Require)));
        assert!(matches!(mode("sslmode=require&sslrootcert=ca.pem"), Ok(PgSslMode::VerifyCa)));
    }
}
