//! HDF5, as far as Keras and h5py write it: a tree of groups, whose leaves are arrays called datasets.
//!
//! The structures and their names are those of the HDF5 File Format Specification, version 3. This reader gives byte
//! ranges and no values, so that tensors stay lazy and every allocation is spent from the budget.

mod btree;
mod checksums;
mod chunk;
mod chunk_arrays;
mod chunk_cache;
mod chunk_index;
mod chunked;
mod dataset;
mod datatype;
mod file;
mod filters;
mod fractal_heap;
mod group;
mod keras;
mod object;
mod read;
mod values;

pub(crate) use read::read;
