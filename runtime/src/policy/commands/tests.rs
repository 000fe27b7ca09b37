use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;

const ORDINARY: [f64; 3] = [120.0, 210.0, 367.5];
const PACKAGES: [f64; 3] = [600.0, 900.0, 900.0];

fn run(command: &str) -> Run {
    Run { command: command.into(), ..Run::default() }
}

fn plan(command: &str) -> Plan {
    Timeouts::default().plan(&Action::Run(run(command)))
}

fn settings(table: serde_json::Value) -> Timeouts {
    serde_json::from_value(table).unwrap()
}

#[test]
fn an_install_is_seen_through_its_wrappers() {
    for command in [
        "pip install x",
        "sudo -E -u root env -i A=1 /usr/bin/pip3.12 --cache-dir /c install x",
        "cd 'a b' && A=1 python3 -u -m pip install -r r.txt 2>&1 | tail -n 5",
        "timeout -k 1 50 apt-get -o A=b -qq install x",
        "bash -lc 'cd x; npm ci'",
        "(uv pip install x) # then test",
        "( ( pip install x ) )",
        "(( (1 + 1) > 1 )) && (case x in *) pip install x;; esac)",
        "time yarn",
    ] {
        assert_eq!((plan(command).periods, has_install(command)), (PACKAGES.into(), true), "{command}");
    }
}

#[test]
fn text_that_only_mentions_an_install_is_ordinary() {
    for command in [
        "echo 'a && pip install x'",
        "git commit -m \"x; apt-get install y\"",
        "cat > f <<'EOF'\npip install x\nEOF",
        "pip show install",
        "command -v npx",
        "python -c 'pip' install",
        "f() { pip install x; }",
        "pip install x &",
        "pip install 'x",
        "cd x",
        "",
    ] {
        let ordinary = Plan { progress_seconds: 5.0, periods: ORDINARY.into(), ..Plan::default() };
        assert_eq!(plan(command), ordinary, "{command}");
    }
}

#[test]
fn a_list_gets_the_sum_of_its_parts_up_to_the_maximum() {
    assert_eq!(plan("ls; ls | wc").periods, [240.0, 420.0, 735.0]);
    assert_eq!(plan("if make; then pytest; fi").periods, PACKAGES);
    assert_eq!(plan("apt-get update && apt-get install x").periods, [900.0; 3]);
}

#[test]
fn a_server_comes_back_soon_with_advice() {
    for command in ["cd site && python3 -m http.server 80", "npm run dev", "tail -n 1 -f log"] {
        assert_eq!(plan(command).periods, [15.0]);
        assert!(plan(command).advice[0].contains("job_start"));
    }
}

#[test]
fn only_a_lone_install_is_run_again() {
    for (command, again) in [
        ("A=é python -m pip install 'é' # x", "A=é python -m pip install --no-input 'é' # x"),
        ("\n sudo apt-get \\\n install x >log\n", "\n sudo apt-get \\\n install -y x >log\n"),
        ("npx cowsay hi", "npx --yes cowsay hi"),
        ("conda create", "conda create -y"),
        ("apt-get -qy install x", "apt-get -qy install x"),
        ("apt-get remove x", "apt-get remove x"),
    ] {
        assert_eq!(plan(command).rerun.as_deref().unwrap_or(command), again);
        assert_eq!(plan(command).confirm.len(), usize::from(again != command), "{command}");
    }
    for command in ["apt-get update && apt-get install x", "apt-get install $(next)", "sh -c 'apt-get install x'"] {
        assert_eq!((plan(command).rerun, plan(command).confirm), (None, vec!["apt-get".into()]), "{command}");
    }
}

#[test]
fn a_callers_own_timeout_sets_no_periods() {
    let plan = |on_timeout| {
        Timeouts::default().plan(&Action::Run(Run { timeout: Some(1.0), on_timeout, ..run("apt install x") }))
    };
    assert_eq!((plan(OnTimeout::Stop).periods, plan(OnTimeout::Stop).rerun), (vec![], None));
    assert_eq!(plan(OnTimeout::Keep).rerun.unwrap(), "apt install -y x");
}

fn has_install(command: &str) -> bool {
    Script::parse(command).programs().any(|program| profiles::kind(program) == Some(Kind::Install))
}

#[test]
fn a_users_profile_beats_the_built_in_one() {
    let profile =
        json!({"commands": ["./ci.sh", "make docs|book"], "seconds": 10, "max_attempts": 2, "advice": "Wait."});
    let timeouts = settings(json!({"multiplier": 2, "profiles": [profile]}));
    for command in ["./ci.sh --all", "sudo make -j 4 book"] {
        let plan = timeouts.plan(&Action::Run(run(command)));
        assert_eq!((plan.periods, plan.advice), (vec![10.0, 20.0], vec!["Wait.".into()]));
    }
}

#[test]
fn a_senseless_setting_is_refused_by_name() {
    assert_eq!(settings(json!({"initial_seconds": 1, "max_seconds": 2, "progress_seconds": 0})).validate(), Ok(()));
    for (table, key) in [
        (json!({"initial_seconds": 0}), "initial_seconds"),
        (json!({"initial_seconds": 901}), "initial_seconds"),
        (json!({"max_seconds": -1}), "max_seconds"),
        (json!({"multiplier": 0.5}), "multiplier"),
        (json!({"max_attempts": 0}), "max_attempts"),
        (json!({"package_min_seconds": 1e12}), "package_min_seconds"),
        (json!({"progress_seconds": -5}), "progress_seconds"),
        (json!({"profiles": [{"commands": [" "], "seconds": 1}]}), "profiles[0].commands"),
    ] {
        assert!(settings(table).validate().unwrap_err().starts_with(&format!("timeouts.{key}: ")), "{key}");
    }
}

#[test]
fn huge_and_deep_commands_get_the_default_budget() {
    for opener in ["(", "( ", "$(", "${x:-", "\"$(", "{ ", "if ", "! ", "[[ ( ", "coproc ", "case x in x) ", "x "] {
        for count in [4, 30, 60, 400, 4000, 1_000_000] {
            assert_eq!(plan(&opener.repeat(count)).periods, ORDINARY, "{count} of {opener}");
        }
    }
    for trap in ["echo 99999999999999999999>x", "cat <<'' ", "cat <<'' \\", "$(cat <<  "] {
        assert_eq!(plan(trap).periods, ORDINARY, "{trap}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_text_gets_periods_within_the_limits(words in vec(select(vec![
        "pip install", " ", " ", "\n", "(", ")", "$(", "${", "$((", "$[", "]", "}", "{", "'", "\"", "''", "`", "\\", "<<",
        "<<-", "E", "é", "#", ";", "&&", "|", "&", "if ", "sudo ", "sh -c ", "\t", "@(", "$", "<", "=", ">", "2>&1", "<(", "$'",
        "then ", "fi", "for x in ", "do ", "done", "case x in ", ";;", "esac", "[[ ", " ]]", "((", "f()", "! ", "\r", "\nE\n",
    ]), 0..24)) {
        let periods = plan(&words.concat()).periods;
        prop_assert!(periods.len() == 3 && periods.iter().all(|period| (120.0..=900.0).contains(period)));
    }
}

/// A well-formed statement around one command, which stands for `@`.
fn statement() -> impl Strategy<Value = String> {
    let around = select(vec![
        "( @ )",
        "{ @; }",
        "true && @",
        "cd 'é;\n' || @",
        "if true; then\n@\nfi",
        "for x in a \"b c\"; do @; done",
        "while false; do\n  @\ndone >log 2>&1",
        "case x in a) :;; *) @;; esac",
    ]);
    vec(around, 0..4).prop_map(|layers| layers.iter().fold("@".to_owned(), |outer, inner| outer.replace('@', inner)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_script_is_split_into_its_statements_and_its_install_is_found(
        statements in vec((statement(), select(vec!["\n", "\n\n", " # pip install x\n"])), 1..4), installs: bool,
    ) {
        let command = if installs { "A=1 sudo pip install 'x y'" } else { "echo 'a; pip install x'" };
        let script: String = statements.iter().map(|(statement, end)| statement.replace('@', command) + end).collect();
        prop_assert_eq!((count_statements(&script), has_install(&script)), (Some(statements.len()), installs));
    }

    #[test]
    fn a_rerun_differs_only_by_its_flag(
        before in "\n?( |A=é |B='船 \n' |C=\"é\" |\\\\\n){0,4}", gap in "( |\t| \\\\\n| -q ){1,3}", after in "( é| '船'| >é){0,3}",
    ) {
        let rerun = plan(&format!("{before}apt-get{gap}install{after}")).rerun;
        prop_assert_eq!(rerun, Some(format!("{before}apt-get{gap}install -y{after}")));
    }
}

#[test]
fn fuzz_commands() {
    let examples =
        ["cd a && sudo -E env A=1 apt-get install -q git | tee 'a b' # c", "bash -c \"npm i $(cat <<E\na\nE\n)\" &"];
    lifeboat_fuzz::text(&examples, |command| {
        let action = serde_json::from_value(serde_json::json!({"kind": "run", "command": command})).unwrap();
        Timeouts::default().plan(&action);
    });
}
