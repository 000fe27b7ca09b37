//! How a handler's types describe its route.

use axum::{
    Extension,
    extract::{RawQuery, Request, State, WebSocketUpgrade},
    http::{HeaderMap, HeaderName, Method, StatusCode, Uri, request::Parts},
    response::{IntoResponse, NoContent, Response},
};
use lifeboat_protocol::{ActionId, CheckpointId, ConversationId, ProjectId, RuntimeId};
use serde::Serialize;
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::operation::Operation;
use crate::{
    caller::Caller,
    extract::{Body, Json, Path, Query},
    key_or_ticket::{KeyOrTicket, TicketQuery},
    memory::RequestMemory,
    socket::Upgrade,
};

const JSON: &str = "application/json";

/// Something that a handler takes. An extractor that reads nothing worth describing needs only an empty `impl`.
pub trait Input {
    fn describe(_: &mut Operation) {}
}

/// Something that a handler answers with.
pub trait Output {
    fn describe(operation: &mut Operation);
}

/// What a [`Path`] holds. With an empty `impl`, each parameter is described as text.
pub trait PathValues {
    fn describe(_: &mut Operation) {}
}

/// A handler whose arguments, `A`, and whose answer describe themselves.
pub trait Signature<A> {
    fn inputs(operation: &mut Operation);
    fn output(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<F, R, $($argument: Input),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Output>,
        {
            fn inputs(_operation: &mut Operation) {
                $($argument::describe(_operation);)*
            }

            fn output(operation: &mut Operation) {
                <R::Output as Output>::describe(operation);
            }
        }
    )*};
}

signatures!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, G)(A, B, C, D, E, G, H));

impl Input for Caller {}
impl Input for HeaderMap {}
impl Input for Method {}
impl Input for Parts {}
impl Input for RawQuery {}
impl Input for Request {}
impl Input for RequestMemory {}
impl Input for Uri {}
impl<T> Input for Extension<T> {}
impl<T> Input for State<T> {}

impl Input for KeyOrTicket {
    fn describe(operation: &mut Operation) {
        operation.parameters::<TicketQuery>();
    }
}

impl Input for Upgrade {
    fn describe(operation: &mut Operation) {
        operation.empty_answer(StatusCode::SWITCHING_PROTOCOLS);
    }
}

impl Input for WebSocketUpgrade {
    fn describe(operation: &mut Operation) {
        Upgrade::describe(operation);
    }
}

impl<T: Input, E> Input for Result<T, E> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<T: IntoParams> Input for Query<T> {
    fn describe(operation: &mut Operation) {
        operation.parameters::<T>();
    }
}

impl<T: PathValues> Input for Path<T> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<T: ToSchema> Input for Json<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schema::<T>();
        operation.body(JSON, schema);
    }
}

impl Input for Body {
    fn describe(operation: &mut Operation) {
        operation.body("application/octet-stream", json!({"type": "string", "format": "binary"}));
    }
}

macro_rules! path_values {
    ($($value:ty),*) => {$(
        impl PathValues for $value {
            fn describe(operation: &mut Operation) {
                let schema = operation.schema::<Self>();
                operation.path_values.push(schema);
            }
        }
    )*};
}

path_values!(ActionId, CheckpointId, ConversationId, ProjectId, RuntimeId, String, u32);

impl PathValues for Uuid {
    fn describe(operation: &mut Operation) {
        operation.path_values.push(json!({"type": "string", "format": "uuid"}));
    }
}

impl<A: PathValues, B: PathValues> PathValues for (A, B) {
    fn describe(operation: &mut Operation) {
        A::describe(operation);
        B::describe(operation);
    }
}

/// It says nothing, so its route must, with `answers`.
impl Output for Response {
    fn describe(_: &mut Operation) {}
}

impl Output for () {
    fn describe(operation: &mut Operation) {
        operation.empty_answer(StatusCode::OK);
    }
}

impl Output for NoContent {
    fn describe(operation: &mut Operation) {
        operation.empty_answer(StatusCode::NO_CONTENT);
    }
}

impl Output for String {
    fn describe(operation: &mut Operation) {
        operation.answer(StatusCode::OK, "text/plain", json!({"type": "string"}));
    }
}

impl<T: ToSchema> Output for Json<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schema::<T>();
        operation.answer(StatusCode::OK, JSON, schema);
    }
}

impl<T: Output, E> Output for Result<T, E> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

/// It is described with status 200, and its route adds any other with `answers`.
impl<T: Output> Output for (StatusCode, T) {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<V, const N: usize, T: Output> Output for ([(HeaderName, V); N], T) {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

macro_rules! json_with_status {
    ($($(#[$doc:meta])* $name:ident $status:ident)*) => {$(
        $(#[$doc])*
        pub struct $name<T>(pub T);

        impl<T: Serialize> IntoResponse for $name<T> {
            fn into_response(self) -> Response {
                (StatusCode::$status, Json(self.0)).into_response()
            }
        }

        impl<T: ToSchema> Output for $name<T> {
            fn describe(operation: &mut Operation) {
                let schema = operation.schema::<T>();
                operation.answer(StatusCode::$status, JSON, schema);
            }
        }
    )*};
}

json_with_status! {
    /// JSON, with status 201.
    Created CREATED
    /// JSON, with status 202.
    Accepted ACCEPTED
}
