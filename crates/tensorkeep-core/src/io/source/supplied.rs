//! A folder that another crate supplies.

use std::{collections::BTreeSet, sync::Arc};

use super::{contract::Source, folder::Folder, window::Window};
use crate::base::Result;

/// The files of a checkpoint that has several, such as shards and their index, wherever you keep them.
///
/// Pass it to `OpenOptions::open_folder`.
///
/// ```
/// # use std::{collections::BTreeMap, sync::Arc};
/// # use tensorkeep::{Checkpoint, FolderSource, Format, OpenOptions, Result, Source, TensorData};
/// struct Bundle(BTreeMap<String, Arc<[u8]>>);
/// struct Member(Arc<[u8]>);
///
/// impl FolderSource for Bundle {
///     fn paths(&self) -> Result<Vec<String>> {
///         Ok(self.0.keys().cloned().collect())
///     }
///     fn open(&self, path: &str) -> Result<Option<Box<dyn Source>>> {
///         Ok(self.0.get(path).map(|bytes| Box::new(Member(bytes.clone())) as _))
///     }
/// }
///
/// impl Source for Member {
///     fn size(&self) -> u64 {
///         self.0.len() as u64
///     }
///     fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
///         buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
///         Ok(())
///     }
/// }
///
/// # let mut shard = Checkpoint::new();
/// # shard.insert("bias", TensorData::from_vec(vec![1.0f32, 2.0], [2])?)?;
/// # let shard = shard.to_bytes(Format::Safetensors)?;
/// let index = br#"{"weight_map": {"bias": "parts/one.safetensors"}}"#;
/// let bundle = Bundle(BTreeMap::from([
///     ("model.safetensors.index.json".into(), index.to_vec().into()),
///     ("parts/one.safetensors".into(), shard.into()),
/// ]));
/// let checkpoint = OpenOptions::new().open_folder(bundle)?;
/// assert_eq!(checkpoint.tensor("bias")?.read()?.as_slice::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), tensorkeep::Error>(())
/// ```
pub trait FolderSource: Send + Sync + 'static {
    /// The path of every file, at any depth, from the folder and with `/` between its parts.
    fn paths(&self) -> Result<Vec<String>>;

    /// The file at such a path, or `None` if there is none. A path that would leave the folder is never asked for.
    fn open(&self, path: &str) -> Result<Option<Box<dyn Source>>>;

    /// What errors call this folder.
    fn name(&self) -> Option<&str> {
        None
    }
}

/// A [`FolderSource`], or a folder inside one.
pub struct SuppliedFolder {
    source: Arc<dyn FolderSource>,
    /// The way from the source to this folder. Unless it is empty, it ends with `/`.
    prefix: String,
}

impl SuppliedFolder {
    pub fn new(source: impl FolderSource) -> Self {
        Self { source: Arc::new(source), prefix: String::new() }
    }

    fn paths_inside(&self) -> Result<Vec<String>> {
        let paths = self.source.paths()?;
        Ok(paths.iter().filter_map(|path| path.strip_prefix(&self.prefix)).map(String::from).collect())
    }
}

impl Folder for SuppliedFolder {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.paths_inside()?.into_iter().filter(|path| !path.contains('/')).collect())
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        let paths = self.paths_inside()?;
        let names: BTreeSet<_> = paths.iter().filter_map(|path| path.split_once('/')).map(|(name, _)| name).collect();
        Ok(names.into_iter().map(String::from).collect())
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self { source: self.source.clone(), prefix: format!("{}{name}/", self.prefix) }))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        let file = self.source.open(&format!("{}{path}", self.prefix))?;
        Ok(file.map(|file| Window::shared(file.into())))
    }
}
