//! The entries of an allowlist, and what they let through. Nothing here looks a name up.

use std::{fmt, net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use url::Host;

/// All that is not the internet, with the IPv6 ranges that can stand for such IPv4 addresses.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 \
                  192.0.0.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/3 2001::/32 2002::/16 4000::/2 8000::/1";
    ranges.split_whitespace().filter_map(|range| range.parse().ok()).collect()
});
const NAME_BYTES: usize = 253;

/// Where a program wants to go, in one spelling.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Hosts {
    /// Every name, and every public address.
    Public,
    Name(String),
    /// With its leading dot.
    Below(String),
    Range(IpNet),
}

pub fn is_public(address: IpAddr) -> bool {
    !NOT_PUBLIC.iter().any(|range| range.contains(&address.to_canonical()))
}

/// In lower case and ASCII. A number in any of its spellings is an address.
pub fn parse_host(text: &str) -> Option<Host> {
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) => (name.len() <= NAME_BYTES && name.split('.').all(is_label)).then_some(Host::Domain(name)),
        Host::Ipv6(address) => Some(address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4)),
        address => Some(address),
    }
}

impl Destination {
    pub fn of(address: IpAddr, port: u16) -> Self {
        let host = match address.to_canonical() {
            IpAddr::V4(address) => Host::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        };
        Self { host, port }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => None,
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
        }
    }

    /// As TLS has it, with no brackets around an address.
    pub fn name(&self) -> String {
        self.address().map_or_else(|| self.host.to_string(), |address| address.to_string())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Rule {
    pub const PUBLIC: Self = Self { hosts: Hosts::Public, port: None };

    pub fn parse(entry: &str) -> Option<Self> {
        if let Some(hosts) = Hosts::parse(entry) {
            return Some(Self { hosts, port: None });
        }
        let (hosts, port) = entry.rsplit_once(':')?;
        let number = port.parse().ok().filter(|number| *number > 0 && !port.starts_with('+'))?;
        Some(Self { hosts: Hosts::parse(hosts)?, port: Some(number) })
    }

    pub fn allows(&self, to: &Destination) -> bool {
        let hosts =
            to.address().map_or_else(|| Hosts::Name(to.host.to_string()), |address| Hosts::Range(address.into()));
        self.covers(&Self { hosts, port: Some(to.port) })
    }

    /// Whether it allows all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_hosts = match (&self.hosts, &other.hosts) {
            (Hosts::Public, Hosts::Range(range)) => {
                !NOT_PUBLIC.iter().any(|it| it.contains(range) || range.contains(it))
            }
            (Hosts::Public, _) => true,
            (Hosts::Below(end), Hosts::Name(name) | Hosts::Below(name)) => name.ends_with(end),
            (Hosts::Range(range), Hosts::Range(other)) => range.contains(other),
            (own, others) => own == others,
        };
        covers_hosts && self.port.is_none_or(|port| other.port == Some(port))
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let single = || Some(bare.parse::<IpAddr>().ok()?.to_canonical().into());
        if let Some(range) = bare.parse::<IpNet>().ok().or_else(single) {
            // In `10.1.2.3/8`, either the address or the length is a slip.
            return (range == range.trunc()).then_some(Self::Range(range));
        }
        // What is left of numbers is a slip, such as `10.0.1`, that would pass for another address.
        let Host::Domain(name) = parse_host(text.strip_prefix("*.").unwrap_or(text))? else { return None };
        Some(if text.starts_with("*.") { Self::Below(format!(".{name}")) } else { Self::Name(name) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(entry: &str, host: &str, port: u16) -> bool {
        let rule = if entry == "@public" { Rule::PUBLIC } else { Rule::parse(entry).unwrap() };
        rule.allows(&Destination { host: parse_host(host).unwrap(), port })
    }

    #[test]
    fn an_entry_allows_what_it_names_in_any_spelling_and_nothing_else() {
        for (entry, host, port, expected) in [
            ("Ship.test", "SHIP.test.", 22, true),
            ("ship.test", "a.ship.test", 443, false),
            ("ship.test:443", "ship.test", 80, false),
            ("*.ship.test", "a.b.ship.test", 443, true),
            ("*.ship.test", "ship.test", 443, false),
            ("*.ship.test", "warship.test", 443, false),
            ("船.test", "xn--ob1a.test", 443, Host::parse("船.test") == Host::parse("xn--ob1a.test")),
            ("10.0.0.0/8:80", "10.1.2.3", 80, true),
            ("10.0.0.0/8", "ship.test", 80, false),
            ("[fd00::1]:80", "[fd00::1]", 80, true),
            ("fd00::/8", "[fd00::1]", 80, true),
            ("@public", "ship.test", 80, true),
            ("@public", "203.0.113.9", 80, true),
            ("@public", "[2001:db8::1]", 80, true),
            ("@public", "2130706433", 80, false),
            ("@public", "[::ffff:10.0.0.1]", 80, false),
            ("@public", "[64:ff9b::a00:1]", 80, false),
            ("@public", "[fe80::1]", 80, false),
        ] {
            assert_eq!(allows(entry, host, port), expected, "{entry} {host}:{port}");
        }
        for malformed in [
            "",
            "*",
            "a*.test",
            "*.*.test",
            "https://a.test",
            "a.test/b",
            "a b",
            "a:0",
            "a:x",
            "10.0.1",
            "10.0.0.0/33",
            "10.1.2.3/8",
            "a:+80",
        ] {
            assert_eq!(Rule::parse(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn fuzz_allowlists() {
        lifeboat_fuzz::text(&["*.Example.com:443", "10.0.0.0/8", "[::1]:80"], |entry| {
            assert!(Rule::parse(entry).is_none_or(|rule| rule.covers(&rule)));
            super::super::policy::Origin::parse(&format!("https://{entry}"));
        });
    }
}
