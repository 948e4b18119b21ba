//! Inference between the names that real code bases give to one architecture. `tests/namings/README.md` has the format.

use std::{collections::BTreeMap, fs, path::Path};

use tensorkeep::{Checkpoint, Convention, Proposal, Rules, TensorData};

/// One model under two namings, with the same values.
struct Pair {
    title: String,
    may_ask: bool,
    sides: [Checkpoint; 2],
}

fn parse(block: &str) -> Pair {
    let (title, lines) = block.split_once('\n').unwrap();
    let mut pair = Pair { title: title.into(), may_ask: title.ends_with("(asks)"), sides: Default::default() };
    let mut values = (0..).map(|value| value as f32);
    for line in lines.lines().filter(|line| !line.is_empty()).flat_map(expand) {
        let [shapes, left, right] = line.split_whitespace().collect::<Vec<_>>()[..] else { panic!("bad line: {line}") };
        let mut parts = Vec::new();
        for shape in shapes.split('+') {
            let shape: Vec<usize> = shape.split('x').map(|len| len.parse().unwrap()).collect();
            let values: Vec<f32> = values.by_ref().take(shape.iter().product()).collect();
            parts.push((shape, values));
        }
        for (side, names) in pair.sides.iter_mut().zip([left, right]) {
            insert(side, names, &parts);
        }
    }
    pair.sides.iter_mut().for_each(|side| side.set_convention(Convention::PyTorch));
    pair
}

/// A line for each of two blocks if it has `#`, and for a weight and a bias if it has `*`.
fn expand(line: &str) -> Vec<String> {
    if line.contains('#') {
        return ["0", "1"].iter().flat_map(|index| expand(&line.replace('#', index))).collect();
    }
    if !line.contains('*') {
        return vec![line.into()];
    }
    let (shapes, names) = line.split_once(' ').unwrap();
    let outputs: Vec<&str> = shapes.split('+').map(|shape| shape.split('x').next().unwrap()).collect();
    vec![line.replace('*', "weight"), format!("{} {}", outputs.join("+"), names.replace('*', "bias"))]
}

fn insert(side: &mut Checkpoint, names: &str, parts: &[(Vec<usize>, Vec<f32>)]) {
    let tensor = |shape: &[usize], values: Vec<f32>| TensorData::from_vec(values, shape).unwrap();
    if names.contains('+') {
        for (name, (shape, values)) in names.split('+').zip(parts) {
            side.insert(name, tensor(shape, values.clone())).unwrap();
        }
        return;
    }
    let mut shape = parts[0].0.clone();
    shape[0] = parts.iter().map(|(shape, _)| shape[0]).sum();
    let mut values: Vec<f32> = parts.iter().flat_map(|(_, values)| values.clone()).collect();
    if let (true, &[rows, columns]) = (names.ends_with("^T"), &shape[..]) {
        values = (0..rows * columns).map(|at| values[at % rows * columns + at / rows]).collect();
        shape.reverse();
    }
    side.insert(names.trim_end_matches("^T"), tensor(&shape, values)).unwrap();
}

fn contents(checkpoint: &Checkpoint) -> BTreeMap<String, TensorData> {
    checkpoint.read_all().unwrap().into_iter().collect()
}

/// The proposal, unless it claims a tensor that is wrong.
fn sound_proposal(source: &Checkpoint, target: &Checkpoint) -> Result<Proposal, String> {
    let proposal = source.fit(target);
    let result = contents(&source.apply(&proposal.rules).unwrap());
    for (name, expected) in contents(target) {
        if !proposal.unmatched.contains(&name) && result.get(&name) != Some(&expected) {
            return Err(format!("`{name}` is wrong after {}", proposal.rules));
        }
    }
    Ok(proposal)
}

/// Answers the first proposal's questions, as someone would who knows both code bases. Returns how many it took.
///
/// No answer may lead to a further question.
fn questions_to_fit(source: &Checkpoint, target: &Checkpoint) -> Result<usize, String> {
    let mut source = source.clone();
    let mut proposal = sound_proposal(&source, target)?;
    let questions = proposal.doubts.clone();
    for doubt in &questions {
        let helps = |rules: &Rules| {
            let answered = source.apply(rules).ok()?;
            let next = sound_proposal(&answered, target).ok()?;
            (next.unmatched.len() < proposal.unmatched.len()).then_some((answered, next))
        };
        let better = doubt.answers.iter().find_map(|answer| helps(&answer.rules));
        (source, proposal) = better.ok_or_else(|| format!("no answer is right: {doubt}"))?;
    }
    if proposal.doubts.is_empty() && proposal.unmatched.is_empty() {
        return Ok(questions.len());
    }
    let doubts: Vec<String> = proposal.doubts.iter().map(ToString::to_string).collect();
    Err(format!("the answers leave {:?}:\n{}", proposal.unmatched, doubts.join("\n")))
}

#[test]
fn no_pair_is_wrong_and_every_question_has_a_right_answer() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/namings");
    let text = fs::read_to_string(folder.join("written.txt")).unwrap();
    let mut failures = Vec::new();
    for Pair { title, may_ask, sides: [left, right] } in text.split("## ").skip(1).map(parse) {
        for (direction, source, target) in [("forth", &left, &right), ("back", &right, &left)] {
            match questions_to_fit(source, target) {
                Ok(asked) if asked == 0 || may_ask => {}
                Ok(_) => failures.push(format!("{title}, {direction}: asks {}", source.fit(target).doubts[0])),
                Err(failure) => failures.push(format!("{title}, {direction}: {failure}")),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
