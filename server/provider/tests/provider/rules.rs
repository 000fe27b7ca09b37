//! Rules that providers enforce on a request, or apply to it unasked.

use lifeboat_provider::{Assistant, Content, FailureClass, Message, Thoughts, Tool, ToolCall};
use serde_json::{Value, json};

use crate::scripted::{Provider, Request, done, error};

async fn sent(llm: Value, history: &[Message], tool: Option<Tool>) -> Request {
    let mut provider = Provider::start(llm, [error(401, "Only the request matters.")]).await;
    provider.tools = tool.into_iter().collect();
    provider.ask(history).await.unwrap_err();
    provider.requests().remove(0)
}

async fn body(llm: Value) -> Value {
    sent(llm, &[Message::user("Go.")], None).await.body
}

async fn declared(llm: Value, name: &str, parameters: Value) -> Value {
    let tool = Tool { name: name.into(), description: "Mine.".into(), parameters };
    sent(llm, &[Message::user("Go.")], Some(tool)).await.body["tools"][0].take()
}

fn called(thoughts: Option<Thoughts>) -> Message {
    let tool_calls = vec![ToolCall { id: "a".into(), name: "run".into(), arguments: "{}".into() }];
    Message::Assistant(Assistant { tool_calls, thoughts, ..Assistant::default() })
}

#[tokio::test]
async fn a_tool_named_like_a_providers_own_stays_ours_and_is_not_strict() {
    let schema = json!({"type": "object", "properties": {}});
    assert_eq!(
        declared(json!({"model": "claude-sonnet-4-5"}), "web_search", schema.clone()).await,
        json!({"name": "web_search", "description": "Mine.", "input_schema": schema})
    );
    assert_eq!(
        declared(json!({"model": "gpt-5", "api_mode": "responses"}), "web_search", schema.clone()).await,
        json!({"type": "function", "name": "web_search", "description": "Mine.", "parameters": schema, "strict": false})
    );
    assert_eq!(
        declared(json!({"model": "gemini-3.5-flash"}), "urlContext", schema.clone()).await,
        json!({"functionDeclarations": [{"name": "urlContext", "description": "Mine.", "parametersJsonSchema": schema}]})
    );
}

#[tokio::test]
async fn a_schema_with_alternatives_at_its_top_becomes_one_object() {
    let by_id = json!({"properties": {"by": {"const": "id"}, "ids": {"type": "array"}}});
    let by_name = json!({"properties": {"by": {"const": "name"}}});
    let given = json!({"oneOf": [by_id, {"$ref": "#/$defs/name"}], "$defs": {"name": by_name}});
    let tool = declared(json!({"model": "claude-sonnet-4-5"}), "find", given).await;
    let by = json!({"anyOf": [{"const": "id"}, {"const": "name"}]});
    let properties = json!({"by": by, "ids": {"type": "array", "items": {}}});
    assert_eq!(tool["input_schema"], json!({"type": "object", "properties": properties, "$defs": {"name": by_name}}));
    assert!(tool["description"].as_str().unwrap().contains(r#"{"oneOf":["#));
}

#[tokio::test]
async fn a_model_gets_only_the_sampling_that_it_takes() {
    for (model, expected) in [
        ("claude-sonnet-4-20250514", [true, true, true]),
        ("claude-sonnet-4-5-20250929", [true, false, true]),
        ("claude-opus-4-7", [false; 3]),
        ("litellm_proxy/claude-sonnet-5", [false; 3]),
        ("azure/gpt-4o", [true, true, false]),
    ] {
        let llm = json!({"model": model, "reasoning_effort": null, "temperature": 0.0, "top_p": 0.9, "top_k": 5});
        let body = body(llm).await;
        assert_eq!(["temperature", "top_p", "top_k"].map(|field| body.get(field).is_some()), expected, "{model}");
    }
}

#[tokio::test]
async fn the_least_effort_is_one_that_the_model_has() {
    let claude = "/thinking/type";
    let gemini = "/generationConfig/thinkingConfig";
    let level = |level| json!({"thinkingLevel": level, "includeThoughts": true});
    for (model, effort, place, expected) in [
        ("claude-opus-5", json!("none"), claude, json!("disabled")),
        ("claude-opus-5-5", json!("none"), claude, json!("adaptive")),
        ("claude-opus-5-5", Value::Null, claude, Value::Null),
        ("gemini-2.5-flash", json!("none"), gemini, json!({"thinkingBudget": 0})),
        ("gemini-3.5-flash", json!("none"), gemini, level("MINIMAL")),
        ("gemini-3.1-pro-preview", json!("minimal"), gemini, level("LOW")),
    ] {
        let body = body(json!({"model": model, "reasoning_effort": effort})).await;
        assert_eq!(body.pointer(place).unwrap_or_default(), &expected, "{model} {effort}");
    }
}

#[tokio::test]
async fn a_reasoning_model_on_azure_is_known_by_its_canonical_name() {
    let mut llm = json!({"model": "azure/mine", "model_canonical_name": "gpt-5.4", "max_output_tokens": 99});
    llm["api_version"] = json!("2024-10-21");
    assert_eq!(sent(llm.clone(), &[Message::user("Go.")], None).await.uri, "/openai/v1/responses");
    llm["api_mode"] = json!("chat");
    let body = body(llm).await;
    assert_eq!((body.get("max_tokens"), &body["max_completion_tokens"]), (None, &json!(99)));
}

#[tokio::test]
async fn another_models_call_gets_geminis_stand_in_for_a_signature() {
    let history = [Message::user("Go."), called(None), Message::tool("a", "ok")];
    let body = sent(json!({"model": "gemini-flash-latest"}), &history, None).await.body;
    assert_eq!(body["contents"][1]["parts"][0]["thoughtSignature"], "skip_thought_signature_validator");
}

#[tokio::test]
async fn refused_images_are_left_out_the_older_first() {
    let image = || vec![Content::Image("data:image/png;base64,AAAA".into())];
    let history =
        [Message::User { content: image() }, called(None), Message::Tool { call_id: "a".into(), content: image() }];
    let refusal = || error(400, "At least one of the image dimensions exceed max allowed size: 8000 pixels");
    let mut provider = Provider::start(json!({"model": "openai/any"}), [refusal(), refusal(), done()]).await;
    provider.ask(&history).await.unwrap();
    let count = |words| provider.requests().iter().map(|sent| sent.body.to_string().matches(words).count()).collect();
    let counts: [Vec<_>; 2] = ["AAAA", "left out"].map(count);
    assert_eq!(counts, [[2, 1, 0], [0, 1, 2]]);

    let mut provider = Provider::start(json!({"model": "openai/any"}), [refusal(), refusal(), refusal()]).await;
    assert_eq!(provider.ask(&history).await.unwrap_err().class, FailureClass::BadRequest);
}

#[tokio::test]
async fn thoughts_whose_signature_is_void_are_left_out() {
    let blocks = vec![json!({"type": "thinking", "thinking": "Hm.", "signature": "void"})];
    let thoughts = Thoughts { model: "claude-opus-5-5".into(), blocks };
    let history = [Message::user("Go."), called(Some(thoughts)), Message::tool("a", "ok")];
    let answer = json!({"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"});
    let turns = [error(400, "Invalid `signature` in `thinking` block"), crate::scripted::Turn::Json(200, answer)];
    let mut provider = Provider::start(json!({"model": "claude-opus-5-5"}), turns).await;
    assert_eq!(provider.ask(&history).await.unwrap().message.text, "Done.");
    let first_blocks =
        provider.requests().into_iter().map(|sent| sent.body["messages"][1]["content"][0]["type"].clone());
    assert_eq!(Vec::from_iter(first_blocks), ["thinking", "tool_use"]);
}
