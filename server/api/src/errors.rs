//! `/api/errors`

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use lifeboat_http::{Caller, Json, Language, Routes, Wording, media};
use lifeboat_protocol::Code;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};

pub fn routes() -> Routes {
    Routes::tagged("browser")
        .get("/api/errors", "Get the plain words for every error code", list_errors)
        .about("For the errors in observations and in the log, which are stored with no language of the reader's.")
        .takes::<media::Parameters<Languages>>()
        .answers::<Json<Catalogue>>()
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only describes a header")]
struct Languages {
    #[param(rename = "Accept-Language")]
    accept_language: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ErrorCatalogue)]
struct Catalogue<'a> {
    language: Language,
    codes: BTreeMap<&'a str, Wording<'a>>,
}

async fn list_errors(caller: Caller) -> Response {
    let language = Language::of(&caller.headers);
    let codes = Code::ALL.iter().map(|&code| (code.meaning().name, language.wording(code))).collect();
    let mut response = Json(Catalogue { language, codes }).into_response();
    language.label(response.headers_mut());
    response
}
