//! Files of the addressed runtime.

use serde::Deserialize;
use serde_json::Value;

use super::{TAG, success};
use crate::{
    dialect::{Form, Routes},
    http::{Caller, Json, Query, Reply},
};

pub fn routes() -> Routes {
    Routes::tagged(TAG).post("/api/file/upload", "Upload a file", upload)
}

#[derive(Deserialize)]
struct Place {
    path: String,
}

async fn upload(caller: Caller, Query(place): Query<Place>, mut form: Form) -> Reply<Json<Value>> {
    form.field("file").await?.save(&caller.addressed_runtime().await?, place.path).await?;
    Ok(success())
}
