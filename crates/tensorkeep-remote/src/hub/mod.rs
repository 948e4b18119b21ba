//! A repository on the Hugging Face Hub, found as its Python client would find it.

mod api;
mod cache;
mod download;
mod folder;
mod keeper;
mod place;
mod settings;

pub(crate) use place::HubPlace;

use tensorkeep_core::{
    base::{Error, ErrorKind, Result},
    io::{UnconfirmedCommit, location::Found},
};

use self::{
    api::{Api, Description},
    cache::Cache,
    folder::{HubFolder, Revision},
    keeper::Keeper,
    place::BUCKETS,
};

impl HubPlace {
    pub(crate) fn find(&self) -> Result<Found> {
        HubFolder::root(self.revision()?).find(&self.path)
    }

    /// Settles on one commit, since a branch may move while a checkpoint's files are read.
    fn revision(&self) -> Result<Revision> {
        let cache = Cache::of(self);
        let last_seen = cache.last_seen(&self.revision);
        if settings::is_offline() {
            let absent = || Error::custom("it is not in the Hub's cache, and `HF_HUB_OFFLINE` is set");
            return Ok(Revision::offline(last_seen.ok_or_else(absent)?));
        }
        let api = Api::new(self)?;
        if self.kind == BUCKETS {
            return Ok(Revision::online(Keeper::new(self, api.files(""), None), Vec::new(), None));
        }

        let stand_in = last_seen.filter(|snapshot| snapshot.can_serve(&self.path));
        let description = match stand_in {
            Some(_) => api.describe_at_once().unwrap_or_else(|error| Description::Withheld(error.to_string())),
            None => api.describe()?,
        };
        match (description, stand_in) {
            (Description::Commit { commit, paths }, _) => {
                let snapshot = cache.snapshot(&commit);
                Ok(Revision::online(Keeper::new(self, api.files(&commit), Some(commit)), paths, snapshot))
            }
            (Description::NoSuchRevision, _) => {
                Err(Error::from(ErrorKind::NotFound).with_server_code(Some("RevisionNotFound")))
            }
            (Description::Withheld(reason), Some(snapshot)) => {
                let commit = snapshot.commit.clone();
                let files = Keeper::new(self, api.files(&commit), Some(commit.clone()));
                let doubt = (commit != self.revision).then_some(UnconfirmedCommit { commit, reason });
                Ok(Revision::Cached { snapshot, last_resort: Some(files), doubt })
            }
            (Description::Withheld(_), None) => {
                Ok(Revision::online(Keeper::new(self, api.files(&self.revision), None), Vec::new(), None))
            }
        }
    }
}
