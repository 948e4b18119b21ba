//! The Hub, web servers and object storage as sources and stores.
//!
//! Every request leaves through one [`transport`], which alone follows redirects. Buckets reach it through the
//! `object_store` crate, which signs for them.

mod address;
mod bucket;
mod connector;
mod failure;
mod fork;
mod hub;
mod lease;
mod object;
mod prefetch;
mod runtime;
mod settings;
mod site;
mod throttle;
mod transport;
mod upload;
mod web;

pub(crate) use bucket::Bucket;
pub(crate) use hub::HubPlace;
pub(super) use prefetch::Spilling;
pub(crate) use web::WebFolder;
