//! A data set that no line can separate: three interleaved spirals.

/// The coordinates of a point.
pub const INPUTS: usize = 2;
/// The number of spirals.
pub const CLASSES: usize = 3;

/// Points, and the spiral that each is on.
pub struct Batch {
    pub points: Vec<f32>,
    pub labels: Vec<u32>,
}

impl Batch {
    pub fn rows(&self) -> usize {
        self.labels.len()
    }
}

/// One epoch of `samples` points. The last batch has what is left over.
pub fn spirals(samples: usize, batch_size: usize) -> Vec<Batch> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut batch = |rows: usize| {
        let labels: Vec<u32> = (0..rows).map(|row| (row % CLASSES) as u32).collect();
        let points = labels.iter().flat_map(|&label| {
            let radius = random.f32();
            let turns = label as f32 / CLASSES as f32 + radius + 0.15 * random.f32();
            let (sin, cos) = (turns * std::f32::consts::TAU).sin_cos();
            [2.0 * radius * cos, 2.0 * radius * sin]
        });
        let points = points.collect();
        Batch { points, labels }
    };
    let starts = (0..samples).step_by(batch_size);
    starts
        .map(|start| batch(batch_size.min(samples - start)))
        .collect()
}
