criterion::criterion_group!(benches, run);

fn run(_: &mut criterion::Criterion) {}
