//! Deriving and walking modules, and their parameters.

use std::{
    collections::{BTreeMap, HashMap},
    marker::PhantomData,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use ndarray::{Array2, array};
use tensorkeep::{DType, Module, ModuleMapper, ModuleVisitor, Param, Parameter, Place, TensorData};

use crate::support::{
    floats,
    models::{Linear, checkpoint, ramp, state},
};

type Leaf = Param<TensorData>;

fn leaf() -> Leaf {
    floats(&[1.0]).into()
}

#[derive(Module)]
struct Pair(Leaf, #[module(skip)] PhantomData<str>, Leaf);

#[derive(Module)]
enum Head<M> {
    Off,
    Plain(M),
    #[module(rename = "two")]
    Two(M, M),
    Named {
        r#in: M,
    },
}

#[derive(Module)]
struct Tree<T: Parameter> {
    value: Param<T>,
    children: Vec<Tree<T>>,
}

#[derive(Module)]
struct Everything<'a, const N: usize> {
    pair: Pair,
    heads: Vec<Head<Leaf>>,
    array: [Option<Leaf>; N],
    tuple: (Leaf, Box<Leaf>),
    sorted: BTreeMap<&'a str, Leaf>,
    hashed: HashMap<String, Leaf>,
    #[module(rename = "old.name")]
    tree: Tree<TensorData>,
    #[module(skip)]
    _title: &'a str,
}

fn everything() -> Everything<'static, 2> {
    Everything {
        pair: Pair(leaf(), PhantomData, leaf()),
        heads: vec![Head::Off, Head::Plain(leaf()), Head::Two(leaf(), leaf()), Head::Named { r#in: leaf() }],
        array: [None, Some(leaf())],
        tuple: (leaf(), leaf().into()),
        sorted: [("k", leaf())].into(),
        hashed: ["c", "a", "b"].map(|key| (key.into(), leaf())).into(),
        tree: Tree { value: leaf(), children: vec![Tree { value: leaf(), children: vec![] }] },
        _title: "",
    }
}

#[test]
fn every_kind_of_module_has_its_paths_and_loads() {
    let model = everything();
    let paths: Vec<_> = state(&model).into_iter().map(|(path, ..)| path).collect();
    let expected = "pair.0 pair.2 heads.1.Plain heads.2.two.0 heads.2.two.1 heads.3.Named.in array.1 tuple.0 tuple.1 \
                    sorted.k hashed.a hashed.b hashed.c old.name.value old.name.children.0.value";
    assert_eq!(paths.join(" "), expected);
    assert_eq!(state(&everything().load_record(model.to_record())), state(&model));
}

#[derive(Default)]
struct Log(Vec<String>);

impl Log {
    fn note(&mut self, event: &str, place: &Place) {
        self.0.push(format!("{event} {}:{:?}", place.path(), place.kind()));
    }
}

impl ModuleVisitor for Log {
    fn enter_module(&mut self, place: &Place) {
        self.note("enter", place);
    }

    fn exit_module(&mut self, place: &Place) {
        self.note("exit", place);
    }

    fn visit_float<T: Parameter>(&mut self, place: &Place, _: &Param<T>) {
        self.note("float", place);
    }

    fn visit_int<T: Parameter>(&mut self, place: &Place, _: &Param<T>) {
        self.note("int", place);
    }

    fn visit_bool<T: Parameter>(&mut self, place: &Place, _: &Param<T>) {
        self.note("bool", place);
    }
}

#[derive(Module)]
#[module(kind = Norm)]
struct Mixed {
    fc: Box<Linear>,
    flags: (Leaf, Leaf),
}

fn mixed(fc: Linear) -> Mixed {
    let flags =
        (TensorData::from_vec(vec![1i32], [1]).unwrap().into(), TensorData::from_vec(vec![true], [1]).unwrap().into());
    Mixed { fc: fc.into(), flags }
}

#[test]
fn a_visitor_sees_modules_kinds_and_element_classes_and_initializes_nothing() {
    let mut log = Log::default();
    mixed(Linear::lazy()).visit(&mut log);
    let expected = "enter :Norm, enter fc:Linear, float fc.weight:Linear, float fc.bias:Linear, exit fc:Linear, \
                    enter flags:Container, int flags.0:Norm, bool flags.1:Norm, exit flags:Container, exit :Norm";
    assert_eq!(log.0.join(", "), expected);
}

struct Zero;

impl ModuleMapper for Zero {
    fn map_float<T: Parameter>(&mut self, place: &Place, param: &mut Param<T>) {
        assert!(place.path() != "1.bias", "the mapper's own panic");
        let shape = param.val().shape();
        *param.val_mut() =
            T::from_data(TensorData::from_vec(vec![0f32; shape.iter().product()], shape).unwrap()).unwrap();
    }
}

#[test]
fn a_mapper_changes_parameters_in_place_and_its_panic_unwinds() {
    let mut model = mixed(Linear::new(1.0));
    model.map(&mut Zero);
    assert_eq!(model.fc.bias.val(), &floats(&[0.0, 0.0]));
    assert_eq!(model.flags.0.val().as_slice::<i32>().unwrap(), [1]);

    let mut layers = [Linear::new(1.0), Linear::new(1.0)];
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| Module::map(&mut layers, &mut Zero))).is_err());
    assert_eq!(layers[1].bias.val(), &floats(&[1.0, 2.0]));
}

#[test]
fn clones_of_a_lazy_parameter_share_one_initialization() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let param = Param::uninitialized(DType::F32, [1], || floats(&[RUNS.fetch_add(1, Relaxed) as f32]));
    let clone = param.clone();
    assert_eq!((param.dtype(), param.stored_shape(), param.is_initialized()), (DType::F32, vec![1], false));
    assert_eq!((param.val(), param.id(), RUNS.load(Relaxed)), (clone.val(), clone.id(), 1));
    assert_ne!(param.id(), leaf().id());
}

#[test]
fn mappers_keep_the_stored_form_before_and_after_initialization() {
    let stored = || array![[1f32, 2.0], [3.0, 4.0], [5.0, 6.0]];
    let mapped =
        |param: Param<Array2<f32>>| (param.load_mapper(Array2::reversed_axes).save_mapper(Array2::reversed_axes),);
    let ways: [&dyn Fn() -> _; 3] = [
        &|| mapped(Param::uninitialized(DType::F32, [3, 2], stored).init_mapper(Array2::reversed_axes)),
        &|| mapped(Param::uninitialized(DType::F32, [2, 3], move || stored().reversed_axes())),
        &|| mapped(Param::new(stored()).init_mapper(Array2::reversed_axes)),
    ];
    for (make, initialize) in ways.iter().flat_map(|make| [(make, false), (make, true)]) {
        let mut model = make();
        if initialize {
            assert_eq!(model.0.val().dim(), (2, 3));
            assert_eq!(model.to_record().checkpoint().unwrap().read_all().unwrap()["0"], ramp(&[3, 2], 1.0));
        }
        assert!(model.load_from(checkpoint(&[("0", ramp(&[2, 3], 0.0))])).is_err());
        let _ = model.load_from(checkpoint(&[("0", ramp(&[3, 2], 0.0))])).unwrap();
        assert_eq!(model.0.val(), array![[0.0, 2.0, 4.0], [1.0, 3.0, 5.0]]);
    }
}
