//! What each provider's reason for ending a reply means.

use super::message::Finish;
use crate::FailureClass;

pub(super) enum Stop {
    Reply(Finish),
    /// This sample went wrong, and the next may not. The class is for when several have.
    BadSample(FailureClass),
    Failure(FailureClass),
}

pub(super) fn meaning(reason: &str) -> Stop {
    match reason.to_ascii_lowercase().as_str() {
        // Some servers give no reason. A call that Gemini found malformed goes back to the model as such.
        ""
        | "stop"
        | "stop_sequence"
        | "end"
        | "end_turn"
        | "eos"
        | "eos_token"
        | "complete"
        | "completed"
        | "normal"
        | "tool_call"
        | "tool_calls"
        | "tool_use"
        | "function_call"
        | "malformed_function_call" => Stop::Reply(Finish::Complete),
        "length" | "model_length" | "max_tokens" | "max_output_tokens" | "incomplete" => Stop::Reply(Finish::Length),
        "recitation" | "image_recitation" => Stop::BadSample(FailureClass::ContentPolicy),
        "abort"
        | "aborted"
        | "cancelled"
        | "repetition"
        | "other"
        | "language"
        | "unexpected_tool_call"
        | "too_many_tool_calls"
        | "malformed_response"
        | "malformed_model_output"
        | "malformed_tool_use" => Stop::BadSample(FailureClass::Transient),
        "content_filter"
        | "content_filtered"
        | "guardrail_intervened"
        | "refusal"
        | "sensitive"
        | "safety"
        | "image_safety"
        | "prohibited_content"
        | "image_prohibited_content"
        | "blocklist"
        | "spii" => Stop::Failure(FailureClass::ContentPolicy),
        "model_context_window_exceeded" => Stop::Failure(FailureClass::ContextLength),
        "missing_thought_signature" => Stop::Failure(FailureClass::BadRequest),
        "error" | "network_error" | "insufficient_system_resource" => Stop::Failure(FailureClass::Transient),
        _ => Stop::Reply(Finish::Unfinished),
    }
}
