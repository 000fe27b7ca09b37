//! Small stored records with a type, for what is built on the core and needs to remember something.

use std::{marker::PhantomData, sync::Arc};

use lifeboat_protocol::Result;
use lifeboat_store::{Store, Write};
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

/// A kind of document, and the type of its body. The name is stored, so it never changes.
pub struct Kind<T> {
    name: &'static str,
    body: PhantomData<fn() -> T>,
}

impl<T> Kind<T> {
    pub const fn named(name: &'static str) -> Self {
        Self { name, body: PhantomData }
    }

    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The document is deleted with its `owner`, a runtime or a conversation.
    pub fn put(&self, key: impl ToString, owner: Option<Uuid>, body: &T) -> Result<Change>
    where
        T: Serialize,
    {
        Write::document(self.name, key, owner, body).map(Change)
    }

    pub fn delete(&self, key: impl ToString) -> Change {
        Change(Write::DeleteDocument { kind: self.name, key: key.to_string() })
    }
}

/// Of one document, for [`Documents::commit`].
pub struct Change(Write);

#[derive(Clone)]
pub struct Documents(Arc<Store>);

impl Documents {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    pub async fn get<T: DeserializeOwned>(&self, kind: &Kind<T>, key: &str) -> Result<Option<T>> {
        self.0.document(kind.name, key).await
    }

    /// Those whose keys start with `prefix`, in the order of their keys.
    pub async fn list<T: DeserializeOwned>(&self, kind: &Kind<T>, prefix: &str) -> Result<Vec<T>> {
        self.0.documents(kind.name, prefix).await
    }

    /// The document is deleted with its `owner`, a runtime or a conversation.
    pub async fn put<T: Serialize>(&self, kind: &Kind<T>, key: &str, owner: Option<Uuid>, body: &T) -> Result<()> {
        self.commit(vec![kind.put(key, owner, body)?]).await
    }

    /// All of them, or on an error none.
    pub async fn delete<T>(&self, kind: &Kind<T>, keys: Vec<String>) -> Result<()> {
        self.commit(keys.into_iter().map(|key| kind.delete(key)).collect()).await
    }

    /// All of them, or on an error none.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        self.0.commit(changes.into_iter().map(|change| change.0).collect()).await
    }
}
