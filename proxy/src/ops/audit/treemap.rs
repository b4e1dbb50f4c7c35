//! A squarified treemap: rows of tiles along the shorter side, each row ended where one more tile would make it worse.

#[derive(Clone, Copy, Debug)]
pub struct Rectangle {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// A tile for each of `sizes`, which are positive and best sorted largest first.
pub fn layout(sizes: &[f64], mut free: Rectangle) -> Vec<Rectangle> {
    let scale = free.width * free.height / sizes.iter().sum::<f64>();
    let areas: Vec<_> = sizes.iter().map(|size| size * scale).collect();
    let (mut rest, mut tiles) = (&areas[..], Vec::new());
    while !rest.is_empty() {
        let is_wide = free.width >= free.height;
        let side = if is_wide { free.height } else { free.width };
        let thickness = |row: &[f64]| row.iter().sum::<f64>() / side;
        let worst_aspect = |row: &[f64]| {
            let square = thickness(row).powi(2);
            row.iter().map(|area| (area / square).max(square / area)).fold(1.0, f64::max)
        };
        let length = (1..rest.len()).find(|&length| worst_aspect(&rest[..=length]) > worst_aspect(&rest[..length]));
        let row;
        (row, rest) = rest.split_at(length.unwrap_or(rest.len()));
        let (thickness, mut along) = (thickness(row), 0.0);
        for extent in row.iter().map(|area| area / thickness) {
            tiles.push(match is_wide {
                true => Rectangle { y: free.y + along, width: thickness, height: extent, ..free },
                false => Rectangle { x: free.x + along, width: extent, height: thickness, ..free },
            });
            along += extent;
        }
        free = match is_wide {
            true => Rectangle { x: free.x + thickness, width: free.width - thickness, ..free },
            false => Rectangle { y: free.y + thickness, height: free.height - thickness, ..free },
        };
    }
    tiles
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn tiles_are_proportional_and_fill_the_frame_without_overlap(sizes in vec(1.0..1e4, 1..30)) {
            let frame = Rectangle { x: 0.0, y: 0.0, width: 200.0, height: 100.0 };
            let overlap = |a: &Rectangle, b: &Rectangle| {
                let width = (a.x + a.width).min(b.x + b.width) - a.x.max(b.x);
                let height = (a.y + a.height).min(b.y + b.height) - a.y.max(b.y);
                width.max(0.0) * height.max(0.0)
            };
            let tiles = layout(&sizes, frame);
            prop_assert_eq!(tiles.len(), sizes.len());
            for (index, (tile, size)) in tiles.iter().zip(&sizes).enumerate() {
                prop_assert!((overlap(tile, &frame) - 20_000.0 * size / sizes.iter().sum::<f64>()).abs() < 1e-3);
                prop_assert!(tiles[..index].iter().all(|other| overlap(tile, other) < 1e-3));
            }
        }
    }
}
