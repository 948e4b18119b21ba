//! Checksums, `diff` and `stats`.

use tensorkeep::{Checkpoint, DType, Difference, Format, OpenOptions, Rules, TensorData, Tolerance};

use crate::support::{
    WRITABLE, assert_says, floats,
    models::{checkpoint, ramp},
    round_trip,
};

#[test]
fn changed_weights_under_our_metadata_are_noticed_and_can_be_read_anyway() {
    for format in WRITABLE {
        let mut bytes = checkpoint(&[("a", floats(&[1.0])), ("b", floats(&[2.0]))]).to_bytes(format).unwrap();
        *bytes.last_mut().unwrap() ^= 0x80;
        let file = Checkpoint::from_bytes(bytes.clone()).unwrap();
        assert_says(
            file.tensor("b").unwrap().read(),
            "changed by a tool that kept the old checksum; to read it anyway",
        );
        let verification = file.verify().unwrap();
        assert_eq!((&verification.checked[..], &*verification.damaged[0].name), (&["a".to_owned()][..], "b"));

        let mended = round_trip(&OpenOptions::new().checksums(false).open_bytes(bytes).unwrap(), format);
        assert_eq!((mended.verify().unwrap().checked.len(), &mended.read_all().unwrap()["b"]), (2, &floats(&[-2.0])));
    }
}

#[test]
fn weights_that_the_reference_writer_changed_under_our_metadata_are_not_called_damage() {
    let ours = checkpoint(&[("a", floats(&[1.0]))]).to_bytes(tensorkeep::Format::Safetensors).unwrap();
    let metadata = safetensors::SafeTensors::read_metadata(&ours).unwrap().1.metadata().clone();
    let changed = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![1], &[0; 4]).unwrap();
    let theirs = Checkpoint::from_bytes(safetensors::serialize([("a", changed)], metadata).unwrap()).unwrap();
    assert_says(theirs.read_all(), "tensor `a`: another tool changed its values");
}

#[test]
fn a_replaced_tensor_and_its_ties_go_to_a_writer_from_where_it_stands() {
    let mut model = checkpoint(&[("embed", floats(&[1.0])), ("norm", floats(&[2.0]))]);
    model.insert("head", model.tensor("embed").unwrap().clone()).unwrap();
    model.replace("embed", floats(&[3.0])).unwrap();
    for format in WRITABLE {
        let mut writer = std::io::Cursor::new(vec![0; 5]);
        writer.set_position(5);
        let saved = tensorkeep::SaveOptions::new().save_to(&model, format, &mut writer).unwrap();
        assert_eq!(writer.position(), 5 + saved.bytes);
        let read = Checkpoint::from_bytes(writer.into_inner().split_off(5)).unwrap().read_all().unwrap();
        assert_eq!([&read["embed"], &read["norm"], &read["head"]], [&floats(&[3.0]), &floats(&[2.0]), &floats(&[3.0])]);
    }
}

#[test]
fn diff_tells_what_happened_to_each_tensor() {
    let names = ["same", "gone", "old", "square", "oblong", "moved", "flat", "half"];
    let first = checkpoint(
        &names
            .into_iter()
            .zip(0..)
            .map(|(name, n)| (name, ramp(&[2, 2 + usize::from(name != "square")], 10.0 * n as f32)))
            .collect::<Vec<_>>(),
    );
    let rules =
        Rules::new().drop("gone").rename("^old", "new").transpose("{square,oblong,moved}").rename("moved", "there");
    let rules = rules.reshape("flat", [-1]).cast(tensorkeep::Cast::to(DType::F16).matching("half"));
    let mut second = round_trip(&first.apply(&rules).unwrap(), Format::Safetensors);
    second.insert("extra", floats(&[0.0])).unwrap();

    let diff = first.diff(&second, Tolerance::default()).unwrap();
    use Difference::*;
    let expected = [Removed, Renamed, Transposed, Transposed, Transposed, Reshaped, Retyped, Added];
    assert_eq!((diff.same, diff.different.iter().map(|tensor| tensor.difference).collect()), (1, expected.to_vec()));
    assert_eq!(diff.different[4].second.as_ref().unwrap().name(), "there");
}

#[test]
fn diff_measures_errors_and_honours_the_tolerance() {
    let one = |values: &[f32]| checkpoint(&[("w", floats(&[&vec![0.0; 700_000], values].concat()))]);
    let (first, second) = (one(&[3.0, 4.0, f32::NAN]), one(&[4.0, 3.0, f32::NAN]));
    let distance = first.diff(&second, Tolerance::default()).unwrap().different[0].distance.unwrap();
    assert_eq!(
        (distance.max_absolute, distance.max_relative, distance.cosine, distance.outside),
        (1.0, 1.0 / 3.0, 0.96, 2)
    );
    for (absolute, relative, same) in [(1.0, 0.0, 1), (0.9, 0.0, 0), (0.0, 0.34, 1), (0.0, 0.3, 0)] {
        assert_eq!(first.diff(&second, Tolerance::new(absolute, relative)).unwrap().same, same);
    }
    assert_eq!(first.diff(&one(&[3.0, 4.0, 0.0]), Tolerance::new(1e30, 1.0)).unwrap().same, 0);

    let wide = |value: i64| checkpoint(&[("w", TensorData::from_vec(vec![value], [1]).unwrap())]);
    assert_eq!(wide(1 << 60).diff(&wide((1 << 60) + 1), Tolerance::default()).unwrap().same, 0);
}

#[test]
fn stats_are_of_the_finite_values() {
    let values = [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0, f32::NAN, f32::NEG_INFINITY].map(|value| value - 2.0);
    let complex = TensorData::from_bytes(&[0; 8], DType::C64, [1]).unwrap();
    let all = checkpoint(&[("c", complex), ("w", floats(&values)), ("none", floats(&[]))]).stats().unwrap();
    let stats = all[1].as_ref().unwrap();
    assert_eq!([stats.min, stats.max, stats.mean, stats.deviation], [0.0, 7.0, 3.0, 2.0]);
    assert_eq!([stats.zeros, stats.nans, stats.infinities], [1, 1, 1]);
    assert_eq!(stats.histogram, [1, 0, 0, 0, 3, 0, 2, 0, 0, 0, 0, 1, 0, 0, 0, 1]);
    assert!(all[0].is_none() && all[2].as_ref().unwrap().mean.is_nan());
}

#[test]
fn stats_of_many_chunks_agree_with_a_plain_calculation() {
    // The first chunk is constant, and the range grows with each of the others.
    let value = |n: u64| if n < 530_000 { 0.25 } else { 1e3 + (n * 7919 % 1013) as f64 * (n as f64 - 8e5) / 1e5 };
    let finite: Vec<f64> = (0..1_100_000).map(value).collect();
    let values = [&finite[..], &[f64::NAN, f64::INFINITY]].concat();
    let len = values.len();
    let stats = checkpoint(&[("w", TensorData::from_vec(values, [len]).unwrap())]).stats().unwrap().remove(0).unwrap();

    let count = finite.len() as f64;
    let mean = finite.iter().sum::<f64>() / count;
    let deviation = (finite.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
    let (min, max) = finite.iter().fold((f64::MAX, f64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
    assert_eq!((stats.min, stats.max, stats.nans, stats.infinities), (min, max, 1, 1));
    assert!((stats.mean / mean - 1.0).abs() < 1e-9 && (stats.deviation / deviation - 1.0).abs() < 1e-9);

    let mut sorted = finite;
    sorted.sort_unstable_by(f64::total_cmp);
    let below = |steps: f64| sorted.partition_point(|&value| value < min + steps * (max - min) / 16.0) as u64;
    for step in 1..16 {
        let counted: u64 = stats.histogram[..step].iter().sum();
        assert!((below(step as f64)..=below(step as f64 + 1.0 / 500.0)).contains(&counted), "step {step}");
    }
    assert_eq!(stats.histogram.iter().sum::<u64>(), sorted.len() as u64);
}

#[test]
fn diff_counts_equal_chunks_in_the_cosine_and_tells_wide_integers_from_floats() {
    let one = |last: f64| {
        let values = [vec![1.0; 599_999], vec![last]].concat();
        checkpoint(&[("w", TensorData::from_vec(values, [600_000]).unwrap())])
    };
    let distance = one(1.0).diff(&one(-1.0), Tolerance::default()).unwrap().different[0].distance.unwrap();
    assert!((distance.cosine - 599_998.0 / 600_000.0).abs() < 1e-12);

    let float = checkpoint(&[("w", floats(&[(1u64 << 60) as f32]))]);
    for (value, expected) in [(1i64 << 60, Difference::Retyped), ((1 << 60) + 1, Difference::Changed)] {
        let integer = checkpoint(&[("w", TensorData::from_vec(vec![value], [1]).unwrap())]);
        assert_eq!(float.diff(&integer, Tolerance::default()).unwrap().different[0].difference, expected);
    }
}
