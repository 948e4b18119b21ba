//! Recording, storing and comparing traces. Real models, and loads that prove themselves, are in Python's tests.

use tensorkeep::{
    Checkpoint, DType, Format, Rules, TensorData,
    trace::{self, Cause, Trace, taps},
};

use crate::support::{assert_says, fixtures, floats, round_trip};

/// Large enough to be sampled.
const SHAPE: [usize; 2] = [130, 127];

fn wave(count: usize, phase: f32) -> Vec<f32> {
    (0..count).map(|place| (place as f32 * 0.37 + phase).sin()).collect()
}

/// Three steps on a wave. `second` is the middle one.
fn run(phase: f32, is_transposed: bool, second: fn(f32) -> f32) -> Trace {
    let [rows, columns] = SHAPE;
    let stored = |values: &[f32]| {
        if !is_transposed {
            return TensorData::from_vec(values.to_vec(), SHAPE);
        }
        let by_column = (0..values.len()).map(|place| values[place % rows * columns + place / rows]);
        TensorData::from_vec(by_column.collect(), [columns, rows])
    };
    let recorded = taps::record(&Trace::of_inputs([("phase", floats(&[phase]))]), || {
        let mut values = wave(rows * columns, phase);
        taps::tap("first", || stored(&values));
        values.iter_mut().for_each(|value| *value = second(*value));
        taps::tap("second", || stored(&values));
        Ok(vec![floats(&values.chunks(columns).map(|row| row[1] + row[5] * row[9]).collect::<Vec<_>>())])
    });
    recorded.unwrap()
}

/// What `run(1.0, false, f32::tanh)` gave when the format was released.
fn version_1() -> Trace {
    trace::open(fixtures::path("tensorkeep/trace_version_1.safetensors")).unwrap()
}

#[test]
fn a_stored_sample_agrees_with_a_new_run_even_with_moved_axes() {
    for is_transposed in [false, true] {
        let comparison = version_1().compare(&run(1.0, is_transposed, f32::tanh)).unwrap();
        assert!(comparison.first.is_none() && comparison.layers.len() == 3, "{comparison}");
    }
}

#[test]
fn the_first_difference_is_named_with_its_cause() {
    let first = version_1().compare(&run(1.0, false, |x| x.max(0.0))).unwrap().first.unwrap();
    assert_eq!((&*first.layer, first.cause), ("second", Some(Cause::Activation { reference: "tanh", port: "ReLU" })));
}

#[test]
fn a_tolerance_replaces_that_of_the_types() {
    let rough = run(1.0, false, |x| x.tanh() * 1.001);
    assert!(version_1().compare(&rough).unwrap().first.is_some());
    assert!(version_1().with_tolerance(0.01).unwrap().compare(&rough).unwrap().first.is_none());
    assert_says(version_1().with_tolerance(f64::NAN), "a tolerance is");
}

#[test]
fn other_inputs_are_an_error() {
    assert_says(version_1().compare(&run(2.0, false, f32::tanh)), "different inputs");
    assert_says(version_1().compare(&Trace::of_inputs([("phase", floats(&[1.0]))])), "only inputs");
}

#[test]
fn a_changed_trace_is_an_error() {
    let stored = round_trip(&Checkpoint::try_from(&version_1()).unwrap(), Format::Burnpack);
    let changed = |rules: Rules| Trace::try_from(&stored.apply(&rules).unwrap());
    assert!(changed(Rules::new()).is_ok());
    assert_says(changed(Rules::new().cast(DType::BF16)), "can't be cast or sliced");
    assert_says(changed(Rules::new().drop("layers.first.*")), "lacks its tensor");

    let index = String::from_utf8(stored.tensor("trace_index").unwrap().read().unwrap().into_vec().unwrap()).unwrap();
    let edits = [
        (r#""version":1"#, r#""version":2"#, "needs a newer tensorkeep"),
        (r#""parent":0"#, r#""parent":9"#, "index names a call"),
        (r#""stride":2"#, r#""stride":0"#, "not what the trace recorded"),
    ];
    for (old, new, words) in edits {
        let (mut edited, text) = (stored.apply(&Rules::new().drop("trace_index")).unwrap(), index.replace(old, new));
        edited
            .insert("trace_index", TensorData::from_bytes(text.as_bytes(), DType::U8, [text.len()]).unwrap())
            .unwrap();
        assert_says(Trace::try_from(&edited), words);
    }
}
