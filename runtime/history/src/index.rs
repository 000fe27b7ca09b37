//! The tree of an image, which its runtimes share, so that only the first has to walk it.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use uuid::Uuid;

use crate::{
    Birth, History, Session,
    catalog::{Shared, SharedContent},
    history::space::Space,
    pack::{Packer, Writing},
    scan::{Purpose, scan},
    view::View,
};

impl History {
    /// Whoever holds this may make the index of that name.
    pub(crate) async fn turn_at_index(&self, name: &str) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = {
            let mut making = self.making_index.lock();
            making.retain(|_, turn| turn.strong_count() > 0);
            let turn = making.get(name).and_then(Weak::upgrade).unwrap_or_default();
            making.insert(name.to_owned(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// The newest of that name, as a view for a timeline in `space`.
    pub(crate) async fn find_index(&self, space: &Arc<Space>, wanted: &str, image: &str) -> Result<Option<View>> {
        let root_of = |shared: &Shared| match &shared.content {
            SharedContent::Index { name, root } if name == wanted => Some((shared.made_at, *root)),
            _ => None,
        };
        let root = {
            let shared = self.shared.lock();
            let Some((_, root)) = shared.values().filter_map(root_of).max_by_key(|(at, _)| *at) else {
                return Ok(None);
            };
            space.indexes.lock().insert(root.pack.space);
            root
        };
        match View::of(space, root, Some(root.pack.space), image).await {
            Err(error) if error.code == Code::HistoryDamaged => Ok(None),
            view => view.map(Some),
        }
    }

    /// `session` is with a container in which nothing has run.
    pub(crate) async fn make_index(
        self: &Arc<Self>,
        space: &Arc<Space>,
        name: &str,
        image: &str,
        session: &Session,
        birth: Birth,
        skips: bool,
    ) -> Result<View> {
        let own = self.space(Uuid::new_v4());
        let packer = Arc::new(Packer::new(own.clone(), own.id, Writing::Later));
        let make = async {
            let (view, _) =
                scan(session, &packer, &View::default(), Purpose::Birth { birth, skips, is_new_image: false }).await?;
            let root = view.root.as_ref().map(|pin| pin.root()).ok_or_else(crate::session::unexpected)?;
            let content = SharedContent::Index { name: name.to_owned(), root };
            let shared = Shared { space: own.id, made_at: Timestamp::now(), content };
            // Recorded first, or nothing would ever remove the packs of a server that dies here. The root's pack is the
            // last, so an index that lacks any is not used.
            self.catalog.commit(vec![shared.put()]).await?;
            for mut pack in packer.take_packs() {
                pack.write(self).await?;
            }
            self.shared.lock().insert(own.id, shared);
            Ok(View { root: Some(space.pin(root)), index: Some(own.id), image: image.to_owned(), ..view })
        };
        let made: Result<View> = make.await;
        if made.is_err() {
            let _ = self.objects.delete_space(own.id).await;
        }
        made
    }

    /// For one whose stamps are no longer the engine's. The steps that lead into it still keep its packs.
    pub(crate) fn outdate_index(&self, space: crate::SpaceId) {
        if let Some(Shared { content: SharedContent::Index { name, .. }, .. }) = self.shared.lock().get_mut(&space) {
            name.clear();
        }
    }
}
