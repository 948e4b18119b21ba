//! The order of rotary rows.

use tensorkeep::{Checkpoint, Rotary, Rules};

use crate::support::{
    assert_says,
    models::{checkpoint, ramp},
};

/// The values of `0, 1, 2, …` in this shape, after the rule.
fn reordered(shape: &[usize], rotary: Rotary) -> Vec<u8> {
    let result = checkpoint(&[("q", ramp(shape, 0.0))]).apply(&Rules::new().rotary("q", rotary)).unwrap();
    assert_eq!(result.tensor("q").unwrap().shape(), shape);
    values(&result, "q").into_iter().map(|value| value as u8).collect()
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    checkpoint.tensor(name).unwrap().read().unwrap().to_vec().unwrap()
}

#[test]
fn the_rule_moves_the_rows_of_each_head() {
    let cases: [(&[usize], Rotary, &[u8]); 8] = [
        (&[12], Rotary::to_pairs(6), &[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]),
        (&[12], Rotary::to_halves(6), &[0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]),
        (&[6, 2], Rotary::to_pairs(6), &[0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]),
        (&[2, 6], Rotary::to_pairs(6).axis(1), &[0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]),
        (&[12], Rotary::to_pairs(6).rotated(4), &[0, 2, 1, 3, 4, 5, 6, 8, 7, 9, 10, 11]),
        (&[12], Rotary::to_pairs(4).heads(2), &[0, 2, 1, 3, 4, 6, 5, 7, 8, 9, 10, 11]),
        (&[2, 7], Rotary::to_pairs(5).rotated(4).heads(1).axis(1), &[0, 2, 1, 3, 4, 5, 6, 7, 9, 8, 10, 11, 12, 13]),
        (&[4, 0], Rotary::to_pairs(4), &[]),
    ];
    for (shape, rotary, expected) in cases {
        assert_eq!(reordered(shape, rotary), expected, "{rotary}");
    }
}

#[test]
fn heads_that_do_not_fit_are_an_error() {
    let apply = |rotary| checkpoint(&[("q", ramp(&[12, 2], 0.0))]).apply(&Rules::new().rotary("q", rotary));
    assert_says(apply(Rotary::to_pairs(8)), "axis 0 of [12, 2] can't be divided into those heads of 8 rows");
    assert_says(apply(Rotary::to_pairs(4).heads(4)), "can't be divided");
    assert_says(apply(Rotary::to_pairs(4).axis(2)), "no axis 2");
    for rotary in [Rotary::to_pairs(0), Rotary::to_pairs(3), Rotary::to_pairs(4).rotated(6)] {
        assert_says(apply(rotary), "an even number");
    }
}
