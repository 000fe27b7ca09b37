//! `/api/errors`

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use lifeboat_protocol::Code;
use serde::Serialize;
use utoipa::ToSchema;

use crate::http::{Caller, Json, Language, Wording};

#[derive(Serialize, ToSchema)]
#[schema(as = ErrorCatalogue)]
struct Catalogue<'a> {
    language: Language,
    codes: BTreeMap<&'a str, Wording<'a>>,
}

/// Get the plain words for every error code
///
/// For the errors in observations and in the log, which are stored with no language of the reader's.
#[utoipa::path(get, path = "/api/errors", tag = "browser", params(("Accept-Language" = Option<String>, Header)),
    responses((status = OK, body = Catalogue)))]
pub async fn list_errors(caller: Caller) -> Response {
    let language = Language::of(&caller.headers);
    let codes = Code::ALL.iter().map(|&code| (code.meaning().name, language.wording(code))).collect();
    let mut response = Json(Catalogue { language, codes }).into_response();
    language.label(response.headers_mut());
    response
}
