//! Lets `git` use a provider's token over HTTPS. The token stays in its variable: no file and no URL holds it.

use lifeboat_protocol::{message::Secrets, quote};

/// What `git -c` sets. Unlike `GIT_CONFIG_COUNT` it works in every release, and leaves a user's own settings alone.
const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";

struct Provider {
    /// The first that is set is used.
    tokens: &'static [&'static str],
    /// Variables that name a self-hosted server, which then gets the token instead of `host`.
    host_variables: &'static [&'static str],
    host: &'static str,
    user: &'static str,
}

const PROVIDERS: [Provider; 5] = [
    Provider {
        tokens: &["GITHUB_TOKEN", "GH_TOKEN"],
        host_variables: &["GITHUB_HOST", "GH_HOST"],
        host: "github.com",
        user: "x-access-token",
    },
    Provider { tokens: &["GITLAB_TOKEN"], host_variables: &["GITLAB_HOST"], host: "gitlab.com", user: "oauth2" },
    Provider {
        tokens: &["BITBUCKET_TOKEN"],
        host_variables: &["BITBUCKET_HOST"],
        host: "bitbucket.org",
        user: "x-token-auth",
    },
    Provider { tokens: &["FORGEJO_TOKEN"], host_variables: &["FORGEJO_HOST"], host: "codeberg.org", user: "token" },
    Provider {
        tokens: &["AZURE_DEVOPS_TOKEN"],
        host_variables: &["AZURE_DEVOPS_HOST"],
        host: "dev.azure.com",
        user: "token",
    },
];

/// The variable to export beside `secrets`, if a provider's token is among them. `env` reads the runtime's variables.
pub fn credentials(secrets: &Secrets, env: impl Fn(&str) -> Option<String>) -> Option<(String, String)> {
    let settings = PROVIDERS.iter().filter_map(|Provider { tokens, host_variables, host, user }| {
        let token = tokens.iter().find(|name| secrets.contains_key(**name))?;
        let own_host = host_variables.iter().find_map(|name| secrets.get(*name).cloned().or_else(|| env(name)));
        let host = own_host.as_deref().map(str::trim).filter(|host| !host.is_empty()).unwrap_or(host);
        let scheme = if host.contains("://") { "" } else { "https://" };
        let key = format!("credential.{scheme}{}.helper", host.trim_end_matches('/'));
        let helper =
            format!(r#"!f() {{ test "$1" != get || printf "username=%s\npassword=%s\n" {user} "${token}"; }}; f"#);
        // The empty value drops the helpers before it, one of which might write the token to a file.
        Some(format!("{} {}", quote(&format!("{key}=")), quote(&format!("{key}={helper}"))))
    });
    let settings: Vec<String> = settings.collect();
    let users_own = secrets.get(VARIABLE).cloned().or_else(|| env(VARIABLE));
    (!settings.is_empty()).then(|| (VARIABLE.to_owned(), [settings, Vec::from_iter(users_own)].concat().join(" ")))
}
