//! What each provider is sent, and what is made of its replies.

use lifeboat_provider::{Assistant, Content, Message, Reply, Thoughts, ToolCall, Usage};
use serde_json::{Value, json};

use crate::scripted::{KEY, Provider, Turn, chunk, done, says};

fn arguments(reply: &Reply) -> Vec<&str> {
    reply.message.tool_calls.iter().map(|call| call.arguments.as_str()).collect()
}

fn call(id: &str, arguments: &str) -> Value {
    json!({"type": "function", "id": id, "function": {"name": "run", "arguments": arguments}})
}

#[tokio::test]
async fn malformed_arguments_reach_the_caller_but_are_not_sent_back() {
    let calls = [call("a", r#"{"command": "ls"}"#), call("b", r#"{"command": "#)];
    let llm = json!({"model": "openai/qwen3-max", "temperature": 0.0, "input_cost_per_token": 0.5, "output_cost_per_token": 1.0});
    let mut provider = Provider::start(llm, [says(json!({"tool_calls": calls})), done()]).await;
    let (reply, request) = provider.round_trip().await;
    assert_eq!(arguments(&reply), [r#"{"command": "ls"}"#, r#"{"command": "#]);
    assert_eq!(reply.usage, Usage { prompt: 100, completion: 20, cache_read: 60, ..Usage::default() });
    assert_eq!((reply.id.as_str(), reply.cost), ("r1", Some(70.0)));
    assert_eq!(request.uri, "/chat/completions");
    assert_eq!(request.headers["authorization"], format!("Bearer {KEY}"));
    let parameters = json!({"type": "object", "properties": {"command": {"type": "string"}}});
    let tool = json!({"name": "run", "description": "Runs it.", "parameters": parameters, "strict": false});
    let messages = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [call("a", r#"{"command":"ls"}"#), call("b", "{}")]},
        {"role": "tool", "content": "ok", "tool_call_id": "a"},
        {"role": "tool", "content": "ok", "tool_call_id": "b"},
    ]);
    let tools = json!([{"type": "function", "function": tool}]);
    assert_eq!(
        request.body,
        json!({"model": "qwen3-max", "stream": false, "temperature": 0.0, "tools": tools, "messages": messages})
    );
}

#[tokio::test]
async fn openrouter_streams_calls_and_gets_its_reasoning_back_whole() {
    let detail =
        |key: &str, value: &str| json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, key: value}]});
    let piece = |index: u32, id: Option<&str>, arguments: &str| {
        let function = json!({"name": id.map(|_| "run"), "arguments": arguments});
        json!({"tool_calls": [{"index": index, "id": id, "function": function}]})
    };
    let deltas = [
        json!({"reasoning": "Hm. "}),
        detail("text", "H"),
        detail("text", "m. "),
        detail("signature", "sig"),
        json!({"content": "Both."}),
        piece(0, Some("a"), "{\"n\""),
        piece(1, Some("a"), ""),
        piece(0, None, ":1}"),
    ];
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2, "cost": 0.25}});
    let events = || Turn::Events(deltas.iter().cloned().map(chunk).chain([usage.clone(), json!("[DONE]")]).collect());
    let llm = json!({"model": "openrouter/anthropic/claude-sonnet-4.5", "stream": true});
    let mut provider = Provider::start(llm, [events(), events()]).await;
    let (reply, request) = provider.round_trip().await;
    assert_eq!((arguments(&reply), reply.cost), (vec!["{\"n\":1}", "{}"], Some(0.25)));
    assert_ne!(reply.message.tool_calls[0].id, reply.message.tool_calls[1].id);
    assert_eq!(provider.streamed, "Hm. Both.".repeat(2));
    assert_eq!(request.body["model"], "anthropic/claude-sonnet-4.5");
    assert_eq!(request.body["cache_control"], json!({"type": "ephemeral"}));
    let whole = json!([{"type": "reasoning.text", "index": 0, "text": "Hm. ", "signature": "sig"}]);
    assert_eq!(request.body["messages"][2]["reasoning_details"], whole);
}

#[tokio::test]
async fn anthropic_gets_its_thinking_back_and_marks_for_its_cache() {
    let blocks = [
        json!({"type": "thinking", "thinking": "Hm.", "signature": "sig"}),
        json!({"type": "redacted_thinking", "data": "opaque"}),
        json!({"type": "tool_use", "id": "a", "name": "run", "input": {}}),
        json!({"type": "tool_use", "id": "b", "name": "run", "input": {}}),
    ];
    let usage = json!({"input_tokens": 100, "output_tokens": 20, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200});
    for stream in [false, true] {
        let turn = || {
            if !stream {
                return Turn::Json(
                    200,
                    json!({"id": "m1", "content": blocks, "stop_reason": "tool_use", "usage": usage}),
                );
            }
            let mut events = vec![json!({"type": "message_start", "message": {"id": "m1", "usage": usage}})];
            for block in &blocks {
                events.push(json!({"type": "content_block_start", "content_block": block}));
                events.push(json!({"type": "content_block_stop"}));
            }
            events.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}));
            events.push(json!({"type": "message_stop"}));
            Turn::Events(events)
        };
        let llm = json!({"model": "claude-sonnet-4-5-20250929", "stream": stream, "max_output_tokens": 4096, "temperature": 0.0});
        let (reply, request) = Provider::start(llm, [turn(), turn()]).await.round_trip().await;
        assert_eq!(
            reply.usage,
            Usage { prompt: 1300, completion: 20, cache_read: 1000, cache_write: 200, reasoning: 0 }
        );
        assert_eq!((reply.id.as_str(), reply.message.reasoning.as_str(), reply.cost), ("m1", "Hm.", Some(0.00165)));
        assert_eq!((request.uri.as_str(), request.headers["x-api-key"].to_str().unwrap()), ("/v1/messages", KEY));
        assert_eq!(request.body["model"], "claude-sonnet-4-5-20250929");
        assert_eq!(request.body["thinking"], json!({"type": "enabled", "budget_tokens": 2048}));
        assert_eq!(request.body.get("temperature"), None);
        let mark = json!({"type": "ephemeral"});
        assert_eq!(request.body["system"], json!([{"type": "text", "text": "Be brief.", "cache_control": mark}]));
        let results = json!([
            {"type": "tool_result", "content": "ok", "tool_use_id": "a"},
            {"type": "tool_result", "content": "ok", "tool_use_id": "b", "cache_control": mark},
        ]);
        assert_eq!(
            request.body["messages"],
            json!([{"role": "user", "content": "Go."}, {"role": "assistant", "content": blocks}, {"role": "user", "content": results}])
        );
    }
}

#[tokio::test]
async fn gemini_gets_its_signature_back_on_the_call() {
    let parts = json!([{"text": "Hm.", "thought": true}, {"text": "On it."}, {"functionCall": {"name": "run", "args": {}}, "thoughtSignature": "sig"}]);
    let usage = json!({"promptTokenCount": 10, "candidatesTokenCount": 2, "thoughtsTokenCount": 3});
    let body = json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage});
    for (stream, method) in [(false, "generateContent"), (true, "streamGenerateContent?alt=sse")] {
        let turn = || if stream { Turn::Events(vec![body.clone()]) } else { Turn::Json(200, body.clone()) };
        let llm = json!({"model": "gemini/gemini-3.5-flash", "stream": stream});
        let (reply, request) = Provider::start(llm, [turn(), turn()]).await.round_trip().await;
        assert_eq!(reply.usage, Usage { prompt: 10, completion: 5, reasoning: 3, ..Usage::default() });
        assert_eq!(reply.message.reasoning, "Hm.");
        assert_eq!(request.uri, format!("/v1beta/models/gemini-3.5-flash:{method}"));
        assert_eq!(request.headers["x-goog-api-key"], KEY);
        let call = json!({"id": reply.message.tool_calls[0].id, "name": "run", "args": {}});
        assert_eq!(
            request.body["contents"][1]["parts"],
            json!([{"text": "On it."}, {"functionCall": call, "thoughtSignature": "sig"}])
        );
        assert_eq!(request.body["contents"][2]["parts"][0]["functionResponse"]["name"], "run");
    }
}

#[tokio::test]
async fn responses_gets_its_encrypted_reasoning_back() {
    let thought = json!({"type": "reasoning", "encrypted_content": "blob", "summary": []});
    let output = json!([thought, {"type": "function_call", "call_id": "a", "name": "run", "arguments": "{oops"}]);
    let body = json!({"id": "r1", "model": "gpt-5", "status": "completed", "error": null, "output": output});
    for stream in [false, true] {
        let events = || vec![json!({"type": "response.completed", "response": body})];
        let turn = || if stream { Turn::Events(events()) } else { Turn::Json(200, body.clone()) };
        let llm = json!({"model": "gpt-5", "api_mode": "responses", "stream": stream});
        let (reply, request) = Provider::start(llm, [turn(), turn()]).await.round_trip().await;
        assert_eq!((arguments(&reply), request.uri.as_str()), (vec!["{oops"], "/responses"));
        assert_eq!(request.body["include"], json!(["reasoning.encrypted_content"]));
        assert_eq!(request.body["input"][2], thought);
    }
}

#[tokio::test]
async fn images_follow_the_results_and_another_models_thoughts_stay_behind() {
    let said = Assistant {
        tool_calls: ["a", "b"].map(|id| ToolCall { id: id.into(), name: "run".into(), arguments: "{}".into() }).into(),
        thoughts: Some(Thoughts { model: "other".into(), blocks: vec![json!({"type": "reasoning.text"})] }),
        ..Assistant::default()
    };
    let url = "data:image/png;base64,AAAA";
    let image = Message::Tool { call_id: "a".into(), content: vec![Content::Image(url.into())] };
    let mut provider = Provider::start(json!({"model": "azure/mine", "api_version": "2024-10-21"}), [done()]).await;
    provider.ask(&[Message::Assistant(said), image, Message::tool("b", "ok")]).await.unwrap();
    let request = provider.requests().remove(0);
    assert_eq!(request.uri, "/openai/deployments/mine/chat/completions?api-version=2024-10-21");
    assert_eq!(request.body["messages"][0].get("reasoning_details"), None);
    assert_eq!(
        request.body["messages"][3],
        json!({"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]})
    );
}

#[tokio::test]
async fn a_model_without_function_calling_uses_tools_through_text() {
    let text = "Looking.\n<call tool=\"run\">\n<arg name=\"command\">echo \"hi\"</arg>\n</call>";
    let llm = json!({"model": "openai/small", "native_tool_calling": false});
    let (reply, request) = Provider::start(llm, [says(json!({"content": text})), done()]).await.round_trip().await;
    assert_eq!((reply.message.text.as_str(), arguments(&reply)), ("Looking.", vec![r#"{"command":"echo \"hi\""}"#]));
    assert_eq!(request.body.get("tools"), None);
    assert!(request.body["messages"][0]["content"].as_str().unwrap().contains("## run\nRuns it."));
    assert_eq!(request.body["messages"][2], json!({"role": "assistant", "content": text}));
    assert_eq!(request.body["messages"][3], json!({"role": "user", "content": "<result>\nok\n</result>"}));
}
