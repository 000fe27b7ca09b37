//! Where the database is, as `psql` reads an address. No way of showing it, and no error, includes the password.

use std::{collections::BTreeMap, env, fmt, fs, net::IpAddr, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio_postgres::Config;

use super::tls::{Mode, Settings};

/// libpq's, each with the variable that stands in for it. The driver reads these itself.
const DRIVERS: [(&str, &str); 11] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("dbname", "PGDATABASE"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("options", "PGOPTIONS"),
    ("password", "PGPASSWORD"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];
const OURS: [(&str, &str); 15] = [
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("fallback_application_name", ""),
    ("gssencmode", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives_count", ""),
    ("load_balance_hosts", ""),
    ("passfile", "PGPASSFILE"),
    ("port", "PGPORT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("target_session_attrs", ""),
];
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

type Parameters = BTreeMap<String, String>;

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct DatabaseUrl {
    /// All that the hosts share.
    config: Config,
    passfile: String,
    pub(super) hosts: Vec<Host>,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) tls: Settings,
}

#[derive(Clone)]
pub(super) struct Host {
    /// Or the folder of a socket.
    name: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        let mut given = parameters(url.trim())?;
        for (name, variable) in DRIVERS.iter().chain(&OURS).filter(|(_, variable)| !variable.is_empty()) {
            if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                given.entry((*name).to_owned()).or_insert(value);
            }
        }
        let get = |name: &str| given.get(name).map(String::as_str);
        if get("gssencmode") == Some("require") {
            return Err("has `gssencmode=require`, and GSSAPI is not supported".into());
        }
        if !matches!(get("target_session_attrs"), None | Some("any" | "read-write" | "primary")) {
            return Err("has a `target_session_attrs` that does not lead to the primary".into());
        }
        let home = env::home_dir().unwrap_or_default();
        let file = |name, usual| {
            let usual = Some(home.join(".postgresql").join(usual)).filter(|usual| usual.is_file());
            get(name).map(Into::into).or(usual)
        };
        let root = file("sslrootcert", "root.crt");
        let usual_mode = if get("sslrootcert") == Some("system") { Mode::VerifyFull } else { Mode::Prefer };
        let mode = get("sslmode").map_or(Ok(usual_mode), str::parse)?;
        let identity = file("sslcert", "postgresql.crt").zip(file("sslkey", "postgresql.key"));
        if get("sslcert").is_some() && identity.is_none() {
            return Err("has `sslcert` with no `sslkey`".into());
        }
        let seconds = get("connect_timeout").map(|text| number::<u32>("connect_timeout", text)).transpose()?;
        Ok(Self {
            config: shared_config(&given)?,
            passfile: get("passfile").map_or_else(|| home.join(".pgpass").to_string_lossy().into(), str::to_owned),
            hosts: hosts(&given)?,
            connect_timeout: seconds.filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds.into())),
            tls: Settings::new(mode, root, identity),
        })
    }
}

fn number<T: FromStr>(name: &str, text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("is no PostgreSQL address (its `{name}` cannot be read)"))
}

/// Those that the address itself sets.
fn parameters(url: &str) -> Result<Parameters, String> {
    let scheme_is_known = |scheme: &str| matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql");
    let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| scheme_is_known(scheme)) else {
        return Err("must be an address such as postgres://user:password@host/database".into());
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    // Otherwise a part of the password would be taken for the host or the database, and shown.
    if database.contains('@') || (query.contains('@') && authority.contains(':') && !authority.contains('@')) {
        return Err("has `@` after the host; in a password write `/` as %2F, `?` as %3F and `@` as %40".into());
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (names, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(name_and_port).unzip();
    let (names, ports) = (names.join(","), ports.join(","));
    let mut pairs =
        vec![("user", user), ("password", password), ("dbname", database), ("host", &names), ("port", &ports)];
    for pair in query.split_terminator('&') {
        let known = || DRIVERS.iter().chain(&OURS).map(|(name, _)| *name);
        pairs.push(match pair.split_once('=') {
            Some(("ssl", "true")) => ("sslmode", "require"),
            Some((name, value)) if known().any(|known| known == name) => (name, value),
            // It goes unnamed, as it may be the end of a password.
            _ => return Err(format!("has a parameter that is none of {}", Vec::from_iter(known()).join(", "))),
        });
    }
    let set = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    Ok(set.map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned())).collect())
}

fn name_and_port(host: &str) -> (&str, &str) {
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    (name.trim_matches(['[', ']']), port)
}

fn shared_config(given: &Parameters) -> Result<Config, String> {
    let quoted = |value: &String| value.replace('\\', r"\\").replace('\'', r"\'");
    let pair = |(name, _): &(&str, &str)| Some(format!("{name}='{}' ", quoted(given.get(*name)?)));
    let read = DRIVERS.iter().filter_map(pair).collect::<String>().parse::<Config>();
    let cause = |error| std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
    let mut config =
        read.map_err(|error: tokio_postgres::Error| format!("is no PostgreSQL address ({})", cause(error)))?;
    if config.get_application_name().is_none() {
        config.application_name(given.get("fallback_application_name").map_or("lifeboat", String::as_str));
    }
    if let Some(count) = given.get("keepalives_count") {
        config.keepalives_retries(number("keepalives_count", count)?);
    }
    Ok(config)
}

fn hosts(given: &Parameters) -> Result<Vec<Host>, String> {
    let list = |name: &str| Vec::from_iter(given.get(name).into_iter().flat_map(|list| list.split(',')));
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let host = |index: usize| {
        let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
        let port = port.map_or(Ok(5432), |port| number("port", port))?;
        let address = addresses.get(index).filter(|address| !address.is_empty());
        let socket = || SOCKET_FOLDERS.iter().find(|it| fs::exists(format!("{it}/.s.PGSQL.{port}")).unwrap_or(false));
        let name = names.get(index).filter(|name| !name.is_empty()).or(address).or_else(socket).unwrap_or(&"localhost");
        let address = address.map(|address| number("hostaddr", address)).transpose()?;
        Ok(Host { name: (*name).to_owned(), address, port })
    };
    (0..names.len().max(addresses.len()).max(1)).map(host).collect()
}

impl DatabaseUrl {
    pub(super) fn config_for(&self, host: &Host) -> Config {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port);
        if let Some(address) = host.address {
            config.hostaddr(address);
        }
        // It is read each time, so that a new password needs no restart.
        if config.get_password().is_none()
            && let Ok(file) = fs::read_to_string(&self.passfile)
            && let Some(password) = self.password_in(&file, host)
        {
            config.password(password);
        }
        config
    }

    /// Each line is `host:port:database:user:password`, where `*` is any and a backslash escapes.
    fn password_in(&self, file: &str, host: &Host) -> Option<String> {
        let user = self.config.get_user().map_or_else(|| env::var("USER").unwrap_or_default(), str::to_owned);
        let name = if host.is_socket() { "localhost" } else { &host.name };
        let wanted = [name, &host.port.to_string(), self.config.get_dbname().unwrap_or(&user), &user];
        file.trim_start_matches('\u{feff}').lines().find_map(|line| {
            let line = line.replace(r"\\", "\0").replace(r"\:", "\u{1}");
            let fields = Vec::from_iter(line.split(':').map(|field| field.replace('\0', r"\").replace('\u{1}', ":")));
            let fits = wanted.iter().zip(&fields).all(|(wanted, field)| field == "*" || field == wanted);
            fields.into_iter().nth(4).filter(|_| fits)
        })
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
        let user = self.config.get_user().unwrap_or_default();
        let hosts = Vec::from_iter(self.hosts.iter().map(|host| format!("{}:{}", host.name, host.port))).join(",");
        write!(out, "postgres://{user}@{hosts}/{}", self.config.get_dbname().unwrap_or(user))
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
            ("postgres://hunter2:12?user=x@db/boat", false),
            ("postgres://me:hunter2@db:port/boat", false),
            ("postgres://me@db/boat?sslmode=verify-full&sslrootcert=ca.pem", true),
            ("postgres://me@db/boat?sslpassword=hunter2", false),
            ("postgres://me@db/boat?password=12&hunter2", false),
            ("postgres://me:hunter2@one,two/boat?target_session_attrs=read-write", true),
            ("postgres://me:hunter2@db/boat?target_session_attrs=standby", false),
            (
                "postgres://me:hunter2@db/boat?sslmode=require&channel_binding=require&connect_timeout=5&keepalives=1",
                true,
            ),
            ("mysql://me:hunter2@db/boat", false),
            ("host=db password=hunter2", false),
        ] {
            let parsed = url.parse::<DatabaseUrl>();
            assert_eq!(
                (parsed.is_ok(), format!("{parsed:?}").contains("hunter2")),
                (taken, false),
                "{url}: {parsed:?}"
            );
        }
    }

    #[test]
    fn each_host_has_its_port_and_its_line_of_the_password_file() {
        let url: DatabaseUrl = "postgres://m%40e@one:1,[::1],%2Frun/boat".parse().unwrap();
        assert_eq!(url.to_string(), "postgres://m@e@one:1,::1:5432,/run:5432/boat");
        let file = "\u{feff}# notes\r\none:1:*:m@e:a\\:b\\\\\r\n\r\nlocalhost:*:boat:*:local\r\n";
        let found = Vec::from_iter(url.hosts.iter().map(|host| url.password_in(file, host)));
        assert_eq!(found, [Some(r"a:b\".into()), None, Some("local".into())]);
    }

    #[test]
    fn fuzz_database_urls() {
        lifeboat_fuzz::text(
            &["postgres://a:b%40@h:1,[::1]/d?sslmode=disable&connect_timeout=3\nh:1:*:a:b\\:c"],
            |text| {
                let (url, passwords) = text.split_once('\n').unwrap_or((text, ""));
                // A URL may name files for its certificates, and those are not to be read here.
                if let Ok(given) = parameters(url) {
                    drop((shared_config(&given), hosts(&given)));
                }
                let url: DatabaseUrl = "postgres://a@h:1/d".parse().unwrap();
                url.password_in(passwords, &url.hosts[0]);
            },
        );
    }
}
