//! Reaching the database: certificates and modes beside `psql`'s verdict, several hosts, and poolers.

use lifeboat_tests::{
    Postgres, Result, TestServer, assert_contains, eventually, host, in_time, json, server::lifeboat,
};

/// As PostgreSQL's manual makes them: one that is its own authority, and a chain whose last is of version 1.
const CERTIFY: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
    for name in alone root other; do openssl req -new -x509 $key -out $name.crt -keyout $name.key -subj /CN=localhost/O=$name; done
    for name in localhost lifeboat; do
        openssl req -new $key -out $name.csr -keyout $name.key -subj /CN=$name
        openssl x509 -req -in $name.csr -CA root.crt -CAkey root.key -CAcreateserial -out $name.crt
    done
    chmod 600 *.key";

/// Whether `doctor` reaches the store.
async fn is_reached(postgres: &Postgres, url: &str) -> Result<bool> {
    let mut doctor = tokio::process::Command::from(lifeboat(postgres.directory()));
    // Without a key it stops short of starting a sandbox.
    doctor.args(["doctor", "--engine", "local", "--port", "0", "--database-url", url]).env_remove("LIFEBOAT_API_KEY");
    let said = in_time("the doctor", doctor.output()).await??.stdout;
    Ok(String::from_utf8(said)?.contains("ok     store"))
}

#[tokio::test]
async fn the_same_certificates_and_modes_reach_it_as_for_psql() -> Result<()> {
    let mut postgres = Postgres::start().await?;
    postgres.reconfigure(CERTIFY).await?;
    let serve = |name: &str, rule: &str| {
        format!("cd data; cp ../{name}.crt server.crt; cp ../{name}.key server.key; echo ssl=on >> postgresql.conf")
            + &format!("; echo '{rule}' > pg_hba.conf")
    };
    let by_password = "hostssl all all all scram-sha-256";
    let by_certificate = serve("localhost", "hostssl all all all cert")
        + r#"; printf "ssl_ca_file='../root.crt'\nssl_max_protocol_version='TLSv1.2'\n" >> postgresql.conf"#;
    let setups: [(String, &[(&str, bool)]); 3] = [
        (
            serve("alone", by_password),
            &[
                ("host=localhost&sslmode=verify-full&sslrootcert=alone.crt&channel_binding=require", true),
                ("host=elsewhere&sslmode=verify-ca&sslrootcert=alone.crt", true),
                ("host=elsewhere&sslmode=verify-full&sslrootcert=alone.crt", false),
                ("sslmode=require&sslrootcert=other.crt", false),
                ("sslmode=allow&connect_timeout=9&keepalives=1&target_session_attrs=read-write", true),
                ("sslmode=disable", false),
            ],
        ),
        (
            serve("localhost", by_password),
            &[
                ("host=localhost&sslmode=verify-full&sslrootcert=root.crt", true),
                ("host=localhost&sslmode=verify-full&sslrootcert=other.crt", false),
                ("sslmode=require", true),
            ],
        ),
        (
            by_certificate,
            &[("sslmode=require&sslcert=lifeboat.crt&sslkey=lifeboat.key", true), ("sslmode=require", false)],
        ),
    ];
    for (setup, cases) in setups {
        postgres.reconfigure(&setup).await?;
        for (query, works) in cases {
            let url = format!("{}?hostaddr={}&{query}", postgres.url(), host());
            let mut psql = postgres.command("psql");
            // It looks for a certificate in its home folder.
            psql.env("HOME", postgres.directory()).args([&url, "-c", "SELECT 1"]);
            let psql = in_time("psql", psql.output()).await??;
            assert_eq!(
                (psql.status.success(), is_reached(&postgres, &url).await?),
                (*works, *works),
                "{query}: {psql:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_primary_is_found_among_several_hosts_with_a_password_from_the_environment() -> Result<()> {
    let (mut standby, primary) = (Postgres::start().await?, Postgres::start().await?);
    standby.demote().await?;
    let url = format!("postgres://lifeboat@{0}:{1},{0}:{2}/postgres", host(), standby.port, primary.port);
    let server =
        TestServer::builder().env("PGPASSWORD", Postgres::PASSWORD).flags(&["--database-url", &url]).start().await?;
    assert_eq!(server.conversation(json!({})).await?.sh("echo ahoy").await?, "ahoy");
    Ok(())
}

#[tokio::test]
async fn pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode() -> Result<()> {
    let postgres = Postgres::start().await?;
    let folder = postgres.directory().display().to_string();
    let database =
        format!("host={} port={} dbname=postgres user=lifeboat password={}", host(), postgres.port, Postgres::PASSWORD);
    let settings = format!(
        "[databases]\nsession = {database} pool_mode=session\ntransaction = {database} pool_mode=transaction\n\
         [pgbouncer]\nlisten_port = 1\nunix_socket_dir = {folder}\nauth_type = any"
    );
    std::fs::write(postgres.directory().join("pooler.ini"), settings)?;
    let _pooler = postgres.command("/usr/sbin/pgbouncer").args(["--quiet", "pooler.ini"]).spawn()?;
    eventually("it listens", async || Ok(postgres.directory().join(".s.PGSQL.1").exists())).await?;
    let through = |mode| {
        TestServer::builder().flags(&["--database-url", &format!("postgres://lifeboat@/{mode}?host={folder}&port=1")])
    };
    assert_contains!(through("transaction").refusal().await?, "transaction mode");
    let server = through("session").start().await?;
    assert_eq!(server.conversation(json!({})).await?.sh("echo ahoy").await?, "ahoy");
    Ok(())
}
