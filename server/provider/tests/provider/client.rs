use lifeboat_provider::{
    FailureClass::{self, Auth, ContentPolicy, Quota, RateLimit, Transient},
    Llm, Message,
};
use serde_json::{Value, json};

use crate::scripted::{KEY, Provider, Turn, chunk, done, error};

/// The failure's class if the call failed, and how many requests it took.
async fn outcome(mut llm: Value, turns: impl IntoIterator<Item = Turn>) -> (Option<FailureClass>, usize) {
    llm["model"] = json!("openai/scripted");
    llm["retry_max_wait"] = json!(0);
    let mut provider = Provider::start(llm, turns).await;
    let call = async move {
        (provider.ask(&[Message::user("Go.")]).await.err().map(|failure| failure.class), provider.requests().len())
    };
    tokio::spawn(call).await.unwrap()
}

#[tokio::test]
async fn quick_retries_are_only_for_passing_failures_that_state_no_time() {
    let twice = || json!({"num_retries": 2});
    assert_eq!(outcome(twice(), [error(503, ""), error(429, ""), done()]).await, (None, 3));
    assert_eq!(outcome(twice(), (0..3).map(|_| error(503, ""))).await, (Some(Transient), 3));
    assert_eq!(outcome(twice(), [error(429, "Try again in 5s")]).await, (Some(RateLimit), 1));
    assert_eq!(outcome(twice(), [error(401, "")]).await, (Some(Auth), 1));
    assert_eq!(outcome(json!({}), [error(503, "")]).await, (Some(Transient), 1));
}

#[tokio::test]
async fn one_dropped_connection_is_retried_at_once() {
    assert_eq!(outcome(json!({}), [Turn::Drop, done()]).await, (None, 2));
    assert_eq!(outcome(json!({"stream": true}), [Turn::Drop, Turn::Drop]).await, (Some(Transient), 2));
}

#[tokio::test]
async fn a_silent_provider_times_out() {
    assert_eq!(outcome(json!({"timeout": 0.05}), [Turn::Silence]).await.0, Some(Transient));
    let idle = json!({"stream": true, "timeout": null, "stream_idle_timeout": 0.05});
    assert_eq!(outcome(idle, [Turn::Silence]).await.0, Some(Transient));
}

#[tokio::test]
async fn a_success_that_holds_no_reply_is_a_failure() {
    let no_credit = || error(200, "Insufficient balance");
    assert_eq!(outcome(json!({}), [no_credit()]).await, (Some(Quota), 1));
    assert_eq!(outcome(json!({"stream": true}), [no_credit()]).await, (Some(Quota), 1));
    assert_eq!(outcome(json!({}), [Turn::Json(200, json!({"choices": []}))]).await, (Some(Transient), 1));
    let filtered = json!({"choices": [{"message": {}, "finish_reason": "content_filter"}]});
    assert_eq!(outcome(json!({}), [Turn::Json(200, filtered)]).await, (Some(ContentPolicy), 1));
    let events = vec![chunk(json!({"content": "Hal"})), json!({"error": {"code": 429, "message": "Busy"}})];
    assert_eq!(outcome(json!({"stream": true}), [Turn::Events(events)]).await, (Some(RateLimit), 1));
}

#[tokio::test]
async fn a_stream_that_is_cut_short_is_started_again() {
    let turns = [vec![chunk(json!({"content": "Hal"}))], vec![chunk(json!({"content": "Whole."})), json!("[DONE]")]];
    let mut provider = Provider::start(json!({"model": "openai/x", "stream": true}), turns.map(Turn::Events)).await;
    assert_eq!(provider.ask(&[Message::user("Go.")]).await.unwrap().message.text, "Whole.");
    assert_eq!(provider.streamed, "Whole.");
}

#[tokio::test]
async fn a_key_that_the_provider_echoes_is_in_no_failure_and_no_log() {
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.reopen().unwrap()).init();
    tracing::info!("recording");
    for stream in [false, true] {
        let llm = json!({"model": "openai/x", "stream": stream});
        let mut provider = Provider::start(llm, [error(401, &format!("Bad key {KEY}."))]).await;
        assert_eq!(provider.ask(&[Message::user("Go.")]).await.unwrap_err().reason, "HTTP 401: Bad key ***.");
        assert!(!format!("{:?}", provider.llm).contains(KEY));
    }
    let log = String::from_utf8_lossy(&std::fs::read(log).unwrap()).into_owned();
    assert!(log.contains("recording") && !log.contains(KEY));
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let llm = |llm: Value| serde_json::from_value::<Llm>(llm).unwrap();
    for (settings, name) in [
        (json!({"model": "sagemaker/x"}), "`sagemaker`"),
        (json!({"model": "bedrock/x"}), "llm.api_key"),
        (json!({"model": "bedrock/x", "api_key": "k"}), "llm.aws_region_name"),
        (json!({"model": "mystery"}), "`mystery`"),
        (json!({}), "llm.model"),
        (json!({"model": "litellm_proxy/x"}), "llm.base_url"),
        (json!({"model": "gpt-4o", "base_url": "localhost:1"}), "llm.base_url"),
        (json!({"model": "gpt-4o", "api_key": "a\nb"}), "llm.api_key"),
    ] {
        assert!(llm(settings).check().unwrap_err().contains(name), "{name}");
    }
    let defaults = json!({"model": "gpt-4o", "auth_type": "api_key", "aws_region_name": null, "log_completions": false, "drop_params": true});
    assert_eq!(llm(defaults).unsupported(), [""; 0]);
    let set = json!({"model": "gemini/x", "log_completions": true, "top_k": 5});
    assert_eq!(llm(set).unsupported(), ["log_completions", "top_k"]);
}
