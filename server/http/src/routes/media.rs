//! Bodies that are not plain JSON, for `Routes::takes` and `Routes::answers`. None is ever a value.

use std::marker::PhantomData;

use axum::http::StatusCode;
use serde_json::json;
use utoipa::{
    IntoParams, PartialSchema, ToSchema,
    openapi::{KnownFormat, ObjectBuilder, RefOr, Schema, SchemaFormat, Type},
};

use super::{
    describe::{Input, Output},
    operation::Operation,
};

/// Any bytes. It also describes a file in a [`Multipart`] form.
pub struct Binary;

impl ToSchema for Binary {}

impl PartialSchema for Binary {
    fn schema() -> RefOr<Schema> {
        let format = SchemaFormat::KnownFormat(KnownFormat::Binary);
        ObjectBuilder::new().schema_type(Type::String).format(Some(format)).into()
    }
}

pub struct EventStream;
pub struct Gzip;
pub struct OpenMetrics;
pub struct Patch;
pub struct Tar;
pub struct Text;
pub struct Zip;
/// Whatever something else makes of it, such as an app in a sandbox.
pub struct Unknown;

macro_rules! media_types {
    ($($name:ident $media_type:literal $schema:ty,)*) => {$(
        impl Input for $name {
            fn describe(operation: &mut Operation) {
                operation.body($media_type, json!(<$schema>::schema()));
            }
        }

        impl Output for $name {
            fn describe(operation: &mut Operation) {
                operation.answer(StatusCode::OK, $media_type, json!(<$schema>::schema()));
            }
        }
    )*};
}

media_types! {
    Binary "application/octet-stream" Binary,
    EventStream "text/event-stream" String,
    Gzip "application/gzip" Binary,
    OpenMetrics "application/openmetrics-text" String,
    Patch "text/x-patch" String,
    Tar "application/x-tar" Binary,
    Text "text/plain" String,
    Unknown "*/*" Binary,
    Zip "application/zip" Binary,
}

/// A form with the fields of `T`.
pub struct Multipart<T>(PhantomData<T>);

impl<T: ToSchema> Input for Multipart<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schema::<T>();
        operation.body("multipart/form-data", schema);
    }
}

/// Parameters that a handler reads for itself, such as headers.
pub struct Parameters<T>(PhantomData<T>);

impl<T: IntoParams> Input for Parameters<T> {
    fn describe(operation: &mut Operation) {
        operation.parameters::<T>();
    }
}

/// One `T` on each line.
pub struct JsonLines<T>(PhantomData<T>);

impl<T: ToSchema> Output for JsonLines<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schema::<T>();
        operation.answer(StatusCode::OK, "application/x-ndjson", schema);
    }
}

/// A WebSocket or a stream of events carries `T`. OpenAPI has no place to say so, and only lists the schema.
pub struct Messages<T>(PhantomData<T>);

/// Lists the schema of a page's items, which the page itself only refers to.
pub type Items<T> = Messages<T>;

impl<T: ToSchema> Output for Messages<T> {
    fn describe(operation: &mut Operation) {
        operation.schema::<T>();
    }
}

/// An answer with this status and no body.
pub struct Empty<const STATUS: u16>;

impl<const STATUS: u16> Output for Empty<STATUS> {
    fn describe(operation: &mut Operation) {
        operation.empty_answer(StatusCode::from_u16(STATUS).expect("a route declares a real status"));
    }
}
