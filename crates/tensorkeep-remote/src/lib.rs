//! The Hub, web servers and object storage, as sources and stores for [tensorkeep](https://docs.rs/tensorkeep). Depend
//! on that crate with its feature `remote`: this one can change in any release.
//!
//! Every request leaves through one `transport`, which alone follows redirects. Buckets reach it through the
//! `object_store` crate, which signs for them.
// What only a save needs is checked in the builds that have it.
#![cfg_attr(not(feature = "save"), allow(dead_code))]

extern crate alloc;

mod address;
mod aws;
mod bucket;
#[cfg(feature = "save")]
mod bucket_store;
mod connector;
mod failure;
mod fork;
mod hub;
#[cfg(feature = "save")]
mod lease;
mod object;
mod prefetch;
mod runtime;
mod settings;
mod site;
mod throttle;
mod transport;
#[cfg(feature = "save")]
mod upload;
mod web;

use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::{Folder, location::Found},
};

use self::{bucket::Bucket, hub::HubPlace, web::WebFolder};

/// The file or folder at `scheme://rest`.
pub fn find(scheme: &str, rest: &str) -> Result<Found> {
    match scheme {
        "http" | "https" => {
            let url = format!("{scheme}://{rest}");
            match HubPlace::of_page(&url) {
                Some(place) => place.find(),
                None => WebFolder::find(&url),
            }
        }
        "hf" => HubPlace::parse(rest)?.find(),
        _ => Bucket::open(scheme, rest, |root, key| file_or_folder(&root, key)),
    }
}

/// The folder at `scheme://rest`, to write in.
#[cfg(feature = "save")]
pub fn store(scheme: &str, rest: &str) -> Result<std::sync::Arc<dyn tensorkeep_core::io::Store>> {
    if matches!(scheme, "hf" | "http" | "https") {
        return Err(tensorkeep_core::base::unsupported!("this URL is read-only; write to a file or a bucket"));
    }
    let store = Bucket::open(scheme, rest, |root, key| bucket_store::BucketStore::new(root.below(key)?))?;
    Ok(std::sync::Arc::new(store))
}

/// A key in a bucket doesn't say which it is.
fn file_or_folder(root: &dyn Folder, path: &str) -> Result<Found> {
    if !path.is_empty()
        && let Some(file) = root.open(path)?
    {
        return Ok(Found::File(file, root.child(path.rsplit_once('/').unwrap_or_default().0)?));
    }
    let folder = root.child(path)?;
    if folder.list()?.is_empty() && folder.subfolders()?.is_empty() {
        return Err(ErrorKind::NotFound.into());
    }
    Ok(Found::Folder(folder))
}
