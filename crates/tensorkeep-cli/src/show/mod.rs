//! `tensorkeep show`.

mod picks;
mod text;

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use serde::{Serialize, Serializer};
use tensorkeep::{
    Checkpoint, DType, Error, Format, Result, SaveOptions, Tensor, TensorData, Value,
    text::{Escaped, display_name},
};

use self::picks::Picks;
use crate::{
    failure::Outcome,
    input::Reading,
    saving,
    terminal::{self, HEADING, TYPE},
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep show hf://openai-community/gpt2 'wte.weight[50256,:8]'
  tensorkeep show train.pt 'model.conv.weight[0,...,::2]' --json
  tensorkeep show model.gguf output.weight -o head.npy";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoint, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// A tensor's name, with an optional NumPy-style index: `fc.weight[1:3, -1]`
    #[arg(value_name = "NAME[INDEX]")]
    tensor: String,

    /// Print every value, however many there are
    #[arg(long)]
    full: bool,

    /// Print one JSON object, with every value
    #[arg(long)]
    json: bool,

    /// Write the values as .npy instead of printing them
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["json", "full"])]
    output: Option<PathBuf>,

    /// Replace FILE if it exists
    #[arg(short, long, requires = "output")]
    force: bool,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let checkpoint = args.reading.open_to_look(&args.input)?;
    let (name, index) = match args.tensor.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some(parts) if !checkpoint.contains(&args.tensor) => parts,
        _ => (&*args.tensor, ""),
    };
    if !checkpoint.contains(name) && checkpoint.value(name).is_ok() {
        return Err(
            Error::custom(format!("`{name}` is not a tensor; `tensorkeep inspect --json` prints its value")).into()
        );
    }
    let tensor = checkpoint.tensor(name)?;
    let picks = Picks::parse(index, tensor.shape()).map_err(|reason| Error::custom(reason).at_tensor(name))?;
    let (dtype, shape) = (tensor.dtype(), picks.shape());

    if let Some(path) = &args.output {
        save(args, tensor, &picks, path)?;
    } else if args.json {
        let values = Values::read(tensor, &picks)?;
        let values = Nested { values: &values, shape: &shape, start: 0 };
        terminal::print_json(&Report { name, dtype, shape: &shape, values })?;
    } else {
        let picks = if args.full { picks } else { picks.shortened() };
        let values = Values::read(tensor, &picks)?;
        let mut out = terminal::stdout();
        writeln!(out, "{HEADING}{}{HEADING:#}: {TYPE}{dtype}{TYPE:#} {shape:?}", Escaped(&args.tensor))?;
        text::write(&mut out, &values, &picks)?;
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn save(args: &Args, tensor: &Tensor, picks: &Picks, path: &Path) -> Result<()> {
    saving::check_apart(path, [&args.input])?;
    if path.extension().is_none_or(|extension| extension != "npy") {
        return Err(Error::custom("`show` writes only .npy; `convert --keep` writes other formats"));
    }
    // NumPy lacks these types, and the wider one holds them exactly.
    let dtype = match tensor.dtype() {
        DType::C32 => DType::C64,
        dtype if dtype.is_float() && !matches!(dtype, DType::F16 | DType::F64) => DType::F32,
        dtype => dtype,
    };
    let mut alone = args.reading.permit(Checkpoint::new());
    alone.insert(tensor.name(), picks.tensor(&tensor.clone().cast(dtype)?)?)?;
    let options = SaveOptions::new().format(Format::Npy).overwrite(args.force);
    saving::watched(options, |options| options.save(&alone, path))?;
    terminal::say(format_args!("wrote {}: {dtype} {:?}", Escaped(display_name(path)), picks.shape()));
    Ok(())
}

/// In the type of eight bytes that holds its values, or their parts, exactly.
fn widened(tensor: &Tensor) -> Result<Tensor> {
    tensor.clone().cast(match tensor.dtype() {
        DType::U64 => DType::U64,
        dtype if dtype.is_complex() => DType::C128,
        dtype if dtype.is_float() => DType::F64,
        _ => DType::I64,
    })
}

/// The [`widened`] values of a tensor of `dtype`.
struct Values {
    data: TensorData,
    dtype: DType,
}

enum Scalar {
    Bool(bool),
    Int(i128),
    Real(f64),
    Complex(f64, f64),
}

impl Values {
    fn read(tensor: &Tensor, picks: &Picks) -> Result<Self> {
        Ok(Self { data: picks.read(&widened(tensor)?)?, dtype: tensor.dtype() })
    }

    fn len(&self) -> usize {
        self.data.shape().iter().product()
    }

    fn get(&self, place: usize) -> Scalar {
        let words = self.data.as_bytes().as_chunks::<8>().0;
        let real = |place: usize| f64::from_le_bytes(words[place]);
        match self.data.dtype() {
            DType::C128 => Scalar::Complex(real(2 * place), real(2 * place + 1)),
            DType::F64 => Scalar::Real(real(place)),
            DType::U64 => Scalar::Int(u64::from_le_bytes(words[place]).into()),
            _ if self.dtype == DType::Bool => Scalar::Bool(words[place] != [0; 8]),
            _ => Scalar::Int(i64::from_le_bytes(words[place]).into()),
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    name: &'a str,
    dtype: DType,
    shape: &'a [usize],
    values: Nested<'a>,
}

/// The values from `start` on, as lists in the given shape.
struct Nested<'a> {
    values: &'a Values,
    shape: &'a [usize],
    start: usize,
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self { values, shape, start } = self;
        if let Some((&len, shape)) = shape.split_first() {
            // With no values, a file could ask for any number of empty lists.
            let (len, stride) = (if values.len() == 0 { 0 } else { len }, shape.iter().product::<usize>());
            return serializer.collect_seq((0..len).map(|row| Self { values, shape, start: start + row * stride }));
        }
        let value = match values.get(start) {
            Scalar::Bool(value) => Value::Bool(value),
            Scalar::Int(value) => Value::Int(value),
            Scalar::Real(value) => Value::Float(value),
            Scalar::Complex(real, imaginary) => Value::List(vec![Value::Float(real), Value::Float(imaginary)]),
        };
        value.as_json().serialize(serializer)
    }
}
