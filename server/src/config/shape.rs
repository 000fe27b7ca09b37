//! What a key holds, learnt from [`Config`] itself, so that no list of keys has to be kept in step with it.
//!
//! A type tells its deserializer what it wants. [`Probe`] leads `Config` to the key, and stops with that answer.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, Visitor, value::MapDeserializer},
    forward_to_deserialize_any,
};

use super::Config;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    /// With its keys.
    Table(&'static [&'static str]),
    List,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A text, a number or a switch.
    Plain,
    NoSuchKey,
}

impl Shape {
    /// `key` has dots between its parts. The empty key is the whole file.
    pub fn of(key: &str) -> Self {
        let path: Vec<_> = key.split_terminator('.').collect();
        Config::deserialize(Probe(&path)).err().unwrap_or(Self::NoSuchKey)
    }

    /// None unless it is a table.
    pub fn keys(self) -> &'static [&'static str] {
        if let Self::Table(keys) = self { keys } else { &[] }
    }
}

/// Holds the rest of the way to the key.
struct Probe<'a>(&'a [&'a str]);

impl Probe<'_> {
    fn stop_at<T>(self, shape: Shape) -> Result<T, Shape> {
        Err(if self.0.is_empty() { shape } else { Shape::NoSuchKey })
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Shape;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Shape> {
        match self.0 {
            [key, rest @ ..] if keys.contains(key) => {
                visitor.visit_map(MapDeserializer::new(std::iter::once((*key, Probe(rest)))))
            }
            _ => self.stop_at(Shape::Table(keys)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Shape> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Shape> {
        self.stop_at(Shape::List)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Shape> {
        self.stop_at(Shape::Choice(words))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Shape> {
        self.stop_at(Shape::Plain)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Shape> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Shape {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::NoSuchKey
    }
}

impl std::error::Error for Shape {}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_the_shape_of_its_field() {
        assert_eq!(Shape::of("pool"), Shape::Table(&["size"]));
        assert_eq!(Shape::of("recovery.replay"), Shape::Choice(&["safe", "always", "never"]));
        assert_eq!(Shape::of("runtimes.model_origins"), Shape::List);
        assert_eq!(Shape::of("database_url"), Shape::Plain);
        for key in ["dotenv", "port.number", "pool.sise"] {
            assert_eq!(Shape::of(key), Shape::NoSuchKey, "{key}");
        }
    }
}
