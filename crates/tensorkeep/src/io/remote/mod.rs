//! The Hub, HTTP and object storage as sources and stores, through the `object_store` crate.

mod bucket;
mod client;
mod hub;
mod lease;
mod object;
mod prefetch;
mod runtime;
mod upload;
mod web;

pub(crate) use bucket::Bucket;
pub(crate) use hub::Repository;
pub(crate) use web::WebFolder;
