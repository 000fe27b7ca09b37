//! Models behind gateways and clouds, how their replies end, and what they cost.

use lifeboat_provider::{FailureClass, Finish, Llm, Message};
use serde_json::{Value, json};

use crate::scripted::{KEY, Provider, Turn, done, error, says};

fn ending(reason: &str) -> Turn {
    Turn::Json(200, json!({"choices": [{"message": {"content": "First"}, "finish_reason": reason}]}))
}

fn response(phase: &str) -> Turn {
    let content = json!([{"type": "output_text", "text": "Looking."}]);
    let message = json!({"type": "message", "role": "assistant", "phase": phase, "content": content});
    Turn::Json(200, json!({"id": "r1", "status": "completed", "output": [message]}))
}

#[tokio::test]
async fn only_a_real_ending_is_complete() {
    for (reasons, expected) in [
        (&["stop"][..], Ok(Finish::Complete)),
        (&["length"], Ok(Finish::Length)),
        (&["pause_turn"], Ok(Finish::Unfinished)),
        (&["recitation", "stop"], Ok(Finish::Complete)),
        (&["recitation"; 3], Err(FailureClass::ContentPolicy)),
        (&["model_context_window_exceeded"], Err(FailureClass::ContextLength)),
    ] {
        let mut provider = Provider::start(json!({"model": "openai/x"}), reasons.iter().map(|it| ending(it))).await;
        let reply = provider.ask(&[Message::user("Go.")]).await;
        assert_eq!(reply.map(|reply| reply.message.finish).map_err(|failure| failure.class), expected, "{reasons:?}");
    }
}

#[tokio::test]
async fn a_gateway_gets_responses_with_their_phases_unless_it_lacks_them() {
    let llm = json!({"model": "litellm_proxy/gpt-5.5"});
    let mut provider = Provider::start(llm.clone(), [response("commentary"), response("final_answer")]).await;
    let (reply, request) = provider.round_trip().await;
    assert_eq!((reply.message.finish, request.uri.as_str()), (Finish::Unfinished, "/responses"));
    assert!(request.body["input"].to_string().contains(r#""phase":"commentary""#), "{}", request.body);

    let mut provider = Provider::start(llm, [error(404, "Not Found"), done()]).await;
    assert_eq!(provider.ask(&[Message::user("Go.")]).await.unwrap().message.text, "Done.");
    assert_eq!(provider.requests()[1].uri, "/chat/completions");
}

#[tokio::test]
async fn claudes_thinking_goes_back_through_litellm() {
    let blocks = json!([{"type": "thinking", "thinking": "Hm.", "signature": "sig"}]);
    let thought = says(json!({"content": "So.", "thinking_blocks": blocks}));
    let mut provider = Provider::start(json!({"model": "litellm_proxy/claude-sonnet-4-5"}), [thought, done()]).await;
    assert_eq!(provider.round_trip().await.1.body["messages"][2]["thinking_blocks"], blocks);
}

#[tokio::test]
async fn bedrock_and_vertex_are_called_at_their_own_paths_with_a_bearer() {
    let call = json!({"toolUse": {"toolUseId": "a", "name": "run", "input": {"command": "ls"}}});
    let usage = json!({"inputTokens": 1, "outputTokens": 1, "totalTokens": 2});
    let converse = json!({"output": {"message": {"role": "assistant", "content": [call]}}, "stopReason": "tool_use", "usage": usage});
    let call = json!({"functionCall": {"name": "run", "args": {"command": "ls"}}});
    let gemini = json!({"candidates": [{"content": {"role": "model", "parts": [call]}, "finishReason": "STOP"}]});
    let call = json!({"type": "tool_use", "id": "a", "name": "run", "input": {"command": "ls"}});
    let claude =
        json!({"content": [call], "stop_reason": "tool_use", "usage": {"input_tokens": 1, "output_tokens": 1}});
    for (model, answer, path) in [
        ("bedrock/amazon.nova-pro-v1:0", converse, "/model/amazon.nova-pro-v1:0/converse"),
        ("vertex_ai/gemini-2.5-pro", gemini, "/publishers/google/models/gemini-2.5-pro:generateContent"),
        ("vertex_ai/claude-sonnet-4-5", claude, "/publishers/anthropic/models/claude-sonnet-4-5:rawPredict"),
    ] {
        let turns = [Turn::Json(200, answer.clone()), Turn::Json(200, answer)];
        let (reply, request) = Provider::start(json!({"model": model}), turns).await.round_trip().await;
        assert_eq!(
            (reply.message.tool_calls[0].arguments.as_str(), request.uri.as_str()),
            (r#"{"command":"ls"}"#, path)
        );
        assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
        let sent = request.body.to_string();
        assert!(sent.contains("Runs it.") && sent.contains("Be brief.") && sent.contains("\"ok\""), "{sent}");
    }
}

#[test]
fn a_current_model_has_a_price_and_a_size_under_any_gateways_name() {
    let llm = |llm: Value| serde_json::from_value::<Llm>(llm).unwrap();
    for model in ["claude-opus-4-6", "deepseek/deepseek-chat", "openrouter/anthropic/claude-sonnet-4.5", "gpt-5.5"] {
        let llm = llm(json!({"model": model}));
        assert!(llm.may_have_cost() && llm.context_window() > Some(60_000), "{model}");
    }
    assert!(!llm(json!({"model": "ollama/gpt-5.5", "base_url": "http://127.0.0.1:1"})).may_have_cost());
}
