use super::*;
use crate::Complex;
use crate::kernels::axes::Axis;
use crate::kernels::gemm::PanelFormat;
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::simd::Isa;
use crate::tensor::{Element, Layout};

const ZEN: Machine = Machine {
    isa: Isa::Avx2,
    lanes: 8,
    level2_bytes: 512 << 10,
    is_skylake_server: false,
    is_recent_zen: false,
};
const SKYLAKE: Machine = Machine {
    isa: Isa::Avx512,
    lanes: 16,
    level2_bytes: 1 << 20,
    is_skylake_server: true,
    is_recent_zen: false,
};

/// A contraction of row-major operands. The extents are in the alphabetical order of the labels.
fn contraction<E: Element>(spec: &str, extents: &[usize]) -> Product {
    let terms: Vec<_> = spec.split([',', '>']).map(|term| term.trim_end_matches('-')).collect();
    let mut labels: Vec<_> = terms.concat().chars().collect();
    labels.sort_unstable();
    labels.dedup();
    let extent = |label| extents[labels.binary_search(&label).unwrap()];
    let stride = |term: &str, label| {
        let layout = Layout::row_major(&Vec::from_iter(term.chars().map(extent))).unwrap();
        term.find(label).map_or(0, |axis| layout.strides()[axis])
    };
    let mut product = Product::new::<E>();
    for label in terms[2].chars().rev() {
        let [a, b, c] = [0, 1, 2].map(|operand| stride(terms[operand], label));
        product.keep(Axis { len: extent(label), strides: [a, b, c, 0] });
    }
    for label in terms[0].chars().rev().filter(|&label| !terms[2].contains(label)) {
        product.sum(extent(label), [stride(terms[0], label), stride(terms[1], label)]);
    }
    product
}

fn matmul(m: usize, n: usize, k: usize) -> Product {
    contraction::<f32>("mt,tn->mn", &[m, n, k])
}

#[track_caller]
fn assert_route(product: &Product, machine: Machine, phrases: &[&str]) {
    let text = route(&mut product.clone(), machine).to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
}

#[test]
fn route_prints_its_shape_and_its_reasons() {
    assert_eq!(
        route(&mut matmul(1000, 1000, 1000), ZEN).to_string(),
        "f32 avx2 m=1000 n=1000 k=1000: not small (too many rows or columns); blocked, 6x16 tiles, \
         passes of 1000 terms; A in place (its terms are adjacent); B packed (many rows reuse it); \
         C in place (its columns are adjacent)"
    );
}

#[test]
fn streamed_factor_takes_the_fewest_tiles_down() {
    assert_route(&matmul(16, 1760, 1760), SKYLAKE, &["8x48 tiles", "B streamed"]);
    assert_route(&matmul(12, 1760, 1760), SKYLAKE, &["6x64 tiles", "B streamed"]);
}

#[test]
fn far_factor_of_adjacent_rows_is_in_place_for_few_columns() {
    let transposed = |m, n| contraction::<f32>("tm,tn->mn", &[m, n, 4000]);
    assert_route(&transposed(288, 64), SKYLAKE, &["A in place (its rows are adjacent"]);
    for (m, n, machine) in [(288, 64, ZEN), (288, 256, SKYLAKE), (1024, 64, SKYLAKE)] {
        assert_route(&transposed(m, n), machine, &["A packed"]);
    }
}

#[test]
fn only_a_huge_product_without_a_sum_passes_the_caches() {
    assert_route(&matmul(1, 6_000_000, 1), ZEN, &["C in place, past the caches"]);
    for (terms, len, machine) in [(2, 6_000_000, ZEN), (1, 1_000_000, ZEN), (1, 6_000_000, SKYLAKE)]
    {
        assert!(route(&mut matmul(1, len, terms), machine).to_string().ends_with("C in place"));
    }
}

#[test]
fn typical_matmuls_take_their_routes() {
    for machine in [ZEN, SKYLAKE] {
        let expect =
            |[m, n, k]: [usize; 3], phrases| assert_route(&matmul(m, n, k), machine, phrases);
        expect([0, 5, 5], &[": empty"]);
        expect([32, 32, 32], &[": small"]);
        expect([256, 500, 784], &["; blocked", "B packed"]);
        expect([8, 256, 300], &["; blocked", "B in place"]);
        expect([16, 4000, 1000], &["; blocked", "B streamed"]);
        expect([1, 4096, 4096], &["; direct", "A shared by the lanes; B in place"]);
        expect([4096, 1, 1000], &["; direct", "transposed in registers", "shared by the lanes"]);
        expect([500, 500, 40_000], &["split in 3 (very many terms)", "k=16384"]);
        expect([1, 1, 90_000], &["split in 352 (too few outputs", ": direct"]);
        expect([16, 16, 100_000], &["split in 391", "are batch=390 m=16 n=16 k=256: blocked"]);
    }
}

#[test]
fn typical_contractions_take_their_routes() {
    for machine in [ZEN, SKYLAKE] {
        let expect = |spec, extents, phrases| {
            assert_route(&contraction::<f32>(spec, extents), machine, phrases);
        };
        expect("bmt,btn->bmn", &[100, 16, 16, 16], &["batch=100", ": small"]);
        expect("bmt,btn->bmn", &[5000, 2, 2, 2], &["a batch of tiny items", "; direct"]);
        expect("mn,mn->mn", &[1000, 1000], &["; direct", "A in place; B in place"]);
        expect("mt,mt->m", &[10_000, 64], &["; direct", "B transposed in registers"]);
        expect("tm,tn->mn", &[1000, 1000, 1000], &["; blocked", "A packed"]);
        expect("mt,tn->nm", &[1000, 1000, 1000], &["; blocked", "C in a stage"]);
        expect("tm,nt->nm", &[1000, 1000, 1000], &["as the transpose", "C in place"]);
        expect("mtb,tnb->mnb", &[12, 64, 64, 64], &["; staged", "only short runs"]);
        expect("c,cab->ba", &[200, 150, 4], &["; staged", "C lies in another order", ": direct"]);
        expect("mst,tns->mn", &[100, 100, 200, 200], &["; squares"]);
    }
}

#[test]
fn small_route_takes_a_bias_and_an_old_output() {
    let product = Product { finishes: true, reads_c: true, ..matmul(16, 16, 16) };
    assert_route(&product, ZEN, &[": small"]);
    let batch = contraction::<f32>("bmt,btn->bmn", &[1000, 4, 4, 4]);
    assert_route(&batch, ZEN, &[": small"]);
    assert_route(&Product { finishes: true, ..batch }, ZEN, &["a batch of tiny items"]);
}

#[test]
fn small_route_says_why_it_refuses() {
    let packed = Product { packed_b: Some(PanelFormat::stored(16, 16)), ..matmul(16, 16, 16) };
    assert_route(&packed, ZEN, &["not small (B is prepacked)", "B prepacked"]);
    let complex = contraction::<Complex<f32>>("mt,tn->mn", &[16; 3]);
    assert_route(&complex, ZEN, &["complex f32", "m=16 n=16 k=16", "not small (it is complex)"]);
}

#[test]
fn short_runs_of_terms_between_outputs_become_parts() {
    let product = contraction::<f32>("bac,cb->a", &[400, 100, 3]);
    for machine in [ZEN, SKYLAKE] {
        assert_route(&product, machine, &["split in 3 (short runs", "A packed; B in place"]);
    }
}

#[test]
fn gram_matrix_is_mirrored() {
    let gram = Product { is_gram: true, ..contraction::<f32>("tm,tn->mn", &[500, 500, 1000]) };
    assert_route(&gram, ZEN, &["half and mirrored"]);
}

/// How a sum over several axes is cut decides its bits, and the CPU must not.
#[test]
fn cpu_changes_no_cut_of_a_sum() {
    let cuts = |product: &Product, machine| match route(&mut product.clone(), machine) {
        Route { method: Method::Squares(squares), product, .. } => {
            Vec::from_iter(squares.pieces(product).iter().map(|piece| piece.k.clone()))
        }
        Route { method: Method::Split(split), .. } if split.terms.size() != BLOCK => {
            vec![split.terms.full()]
        }
        _ => Vec::new(),
    };
    let sizes = [1, 3, 20, 300];
    for spec in ["mst,tns->mn", "smt,stn->nm", "tsm,nst->mn", "smt,tns->mn"] {
        for index in 0..256 {
            let extents = [0, 2, 4, 6].map(|bits| sizes[index >> bits & 3]);
            let product = contraction::<f32>(spec, &extents);
            assert_eq!(cuts(&product, ZEN), cuts(&product, SKYLAKE), "{spec} {extents:?}");
        }
    }
}
