//! The `inception` command, as a user runs it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use image::{DynamicImage, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use serde_json::Value;
use unsnag_backend::Checkpoint;

const V3: &str = "--model v3 --image-size 75 --train --batch 3";

/// A folder for the command to run in.
struct Place(tempfile::TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With two classes of stripes in `photos`.
    fn with_photos(each: u32) -> Self {
        let place = Self::new();
        for (index, class) in (0..each).flat_map(|index| [(index, "across"), (index, "down")]) {
            let shade = |x: u32, y: u32| {
                if (if class == "down" { x } else { y } + index) % 8 < 4 { 20 } else { 230 }
            };
            let photo = RgbImage::from_fn(30 + index, 40, |x, y| Rgb([shade(x, y); 3]));
            photo
                .save(place.file(&format!(
                    "photos/{class}/{index}.{}",
                    ["png", "JPG"][index as usize % 2]
                )))
                .unwrap();
        }
        place
    }

    fn file(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// The summary if it succeeds, and what it says.
    fn try_run(&self, arguments: &str) -> (Option<Value>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unsnag-stress"));
        command
            .current_dir(&self.0)
            .args(["inception", "--json"])
            .args(arguments.split_whitespace());
        let output = command.output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        (serde_json::from_slice(&output.stdout).ok(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    fn run(&self, arguments: &str, said: &[&str]) -> Value {
        let (summary, notes) = self.try_run(arguments);
        assert!(summary.is_some() && said.iter().all(|it| notes.contains(it)), "{notes}");
        summary.unwrap()
    }

    #[track_caller]
    fn refusal(&self, arguments: &str, causes: &[&str]) -> String {
        let (summary, message) = self.try_run(arguments);
        assert!(summary.is_none() && causes.iter().all(|it| message.contains(it)), "{message}");
        message
    }

    fn tensor(&self, file: &str, name: &str) -> Vec<f32> {
        Checkpoint::open(self.file(file)).unwrap().tensor(name).unwrap().as_slice().to_vec()
    }
}

fn number(summary: &Value, field: &str) -> f64 {
    summary[field].as_f64().unwrap()
}

#[test]
fn limit_is_met_by_parts_and_by_computing_again_with_the_same_training() {
    let (place, arguments) = (Place::new(), "--train --batch 3 --steps 2 --image-size 200x320");
    let run = |more: &str, said: &[&str]| place.run(&format!("{arguments} {more}"), said);
    let whole = run("", &[]);
    let limit = (number(&whole, "planned_bytes") * 0.8) as usize;
    let tight = run(&format!("--memory-limit {limit} --micro-batch 3"), &["computed again"]);
    assert_eq!(tight["weights_checksum"], whole["weights_checksum"]);

    let message = place.refusal(
        &format!("{arguments} --memory-limit 36MiB --micro-batch 3"),
        &["shape [3, 64, 97, 157]"],
    );
    let advice = message.lines().last().and_then(|line| line.strip_suffix(" would fit")).unwrap();
    for in_parts in [
        run(&format!("--memory-limit 36MiB {advice}"), &[]),
        run("--memory-limit 36MiB", &["micro-batch 1: "]),
    ] {
        assert!(number(&in_parts, "planned_bytes") <= f64::from(36 << 20));
        assert!((number(&in_parts, "last_loss") - number(&whole, "last_loss")).abs() < 1e-4);
    }
    for summary in [tight, whole] {
        assert!(
            number(&summary, "planned_bytes") <= 1.15 * number(&summary, "live_bytes"),
            "{summary}"
        );
    }
    place.refusal(&format!("{arguments} --memory-limit 8MiB"), &["not even one image"]);
}

#[test]
fn training_on_photos_learns_them() {
    let arguments =
        "--data photos --train --image-size 32 --batch 8 --steps 60 --learning-rate 0.05";
    let summary = Place::with_photos(20)
        .run(arguments, &["32 photos to train on and 8 held out", "before training"]);
    assert_eq!(number(&summary, "accuracy"), 1.0);
}

#[test]
fn whole_network_resumes_with_the_bits_of_a_run_that_never_stopped() {
    let place = Place::with_photos(3);
    let arguments = format!("{V3} --data photos");
    let whole = place.run(&format!("{arguments} --steps 3 --micro-batch 2 --threads 1"), &[]);
    place
        .run(&format!("{arguments} --steps 1 --micro-batch 2 --checkpoint saved --threads 7"), &[]);
    let resumed = place.run(
        &format!("{arguments} --steps 3 --checkpoint saved"),
        &["had 1 steps", "as in the checkpoint"],
    );
    assert_eq!(
        (&resumed["weights_checksum"], number(&resumed, "steps")),
        (&whole["weights_checksum"], 2.0)
    );

    // It has torchvision's names and shapes, so it serves as published weights do.
    let saved = Checkpoint::open(place.file("saved")).unwrap();
    let trained = saved.names().filter(|name| name.ends_with(".weight") || name.ends_with(".bias"));
    let count: usize = trained.map(|name| saved.tensor(name).unwrap().as_slice().len()).sum();
    assert_eq!(count, 21_785_568 + 2 * 2049);
    let forward = "--model v3 --image-size 75 --batch 1 --steps 1";
    assert_eq!(
        place.run(&format!("{forward} --data photos --weights saved"), &[])["weights_checksum"],
        whole["weights_checksum"]
    );
    place.run(&format!("{forward} --weights saved"), &["the head is new"]);
    fs::rename(place.file("photos/down"), place.file("photos/up")).unwrap();
    place.refusal(&format!("{arguments} --checkpoint saved"), &["other classes"]);
}

fn write(path: &Path, image: impl Into<DynamicImage>, format: ImageFormat) {
    image.into().save_with_format(path, format).unwrap();
}

#[test]
fn photos_as_users_keep_them_give_what_clean_ones_do() {
    let shade = |x: u32, y: u32| if x < 16 && y < 8 { 40 } else { 255 };
    let clean = RgbImage::from_fn(48, 32, |x, y| Rgb([shade(x, y); 3]));
    let seen = |save: &dyn Fn(&Place)| {
        let place = Place::new();
        ["photos/b/1.png", "photos/b/2.png"]
            .iter()
            .for_each(|name| clean.save(place.file(name)).unwrap());
        save(&place);
        place.run(
            "--data photos --image-size 32x48 --batch 2 --steps 1 --dump dump",
            &["2 classes"],
        );
        let images = place.tensor("dump", "images");
        let own = place.tensor("dump", "labels").iter().position(|&label| label == 0.0).unwrap();
        images.chunks(images.len() / 2).nth(own).unwrap().to_vec()
    };
    let (png, any) = (ImageFormat::Png, DynamicImage::from(clean.clone()));
    let wanted = Vec::from_iter(clean.iter().map(|&it| f32::from(it) / 127.5 - 1.0));
    let on_nothing = RgbaImage::from_fn(48, 32, |x, y| {
        if shade(x, y) == 40 { Rgba([40, 40, 40, 255]) } else { Rgba([9, 99, 0, 0]) }
    });
    let exact: [&dyn Fn(&Place); 5] = [
        &|place| write(&place.file("photos/a/GREY.PNG"), any.to_luma8(), png),
        &|place| write(&place.file("photos/a/deep/er/16 bits.png"), any.to_rgb16(), png),
        &|place| write(&place.file("photos/a/alpha.png"), on_nothing.clone(), png),
        &|place| write(&place.file("photos/a/misnamed.jpeg"), clean.clone(), png),
        &|place| {
            clean.save(place.file("photos/a/1.png")).unwrap();
            for stray in [
                "a/._1.png",
                "a/Thumbs.db",
                "a/notes.txt",
                "cover.png",
                ".git/x.png",
                "__MACOSX/a/1.png",
                "empty/x",
            ] {
                fs::write(place.file(&format!("photos/{stray}")), "junk").unwrap();
            }
        },
    ];
    exact.iter().for_each(|save| assert!(seen(save) == wanted));

    // A camera on its side stores the picture turned, and says so in its Exif data.
    let turned = seen(&|place| {
        let mut jpeg = Vec::new();
        image::codecs::jpeg::JpegEncoder::new_with_quality(&mut jpeg, 100)
            .encode_image(&any.rotate270())
            .unwrap();
        let exif = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        fs::write(place.file("photos/a/side.JPEG"), [&jpeg[..2], exif, &jpeg[2..]].concat())
            .unwrap();
    });
    assert!(turned.iter().zip(&wanted).all(|(got, wanted)| (got - wanted).abs() < 0.03));
}

#[test]
fn bad_flags_folders_and_files_are_named() {
    let place = Place::with_photos(2);
    let small = "--image-size 32 --batch 4 --steps 1";
    place.refusal("--model v3 --image-size 74", &["from 75"]);
    place.refusal("--dropout 1", &["--dropout"]);
    place.refusal("--weights any", &["--model v3"]);
    place.refusal("--data none", &["cannot read \"none\""]);
    place.refusal("--data photos/down", &["a folder of JPEG or PNG photos for each class"]);
    place.refusal(&format!("{small} --checkpoint none"), &["cannot resume", "none"]);
    place.refusal(&format!("{small} --train --checkpoint no/folder"), &["no/folder"]);
    place.run(&format!("{small} --train --checkpoint stem"), &[]);
    place.refusal(&format!("{small} --checkpoint stem --dump ./stem"), &["would overwrite"]);
    place.run(&format!("{small} --train --checkpoint stem --seed 1"), &["other flags"]);
    fs::copy(place.file("photos/down/0.png"), place.file("split/Train/down/0.png")).unwrap();
    place.refusal("--data split", &["splits"]);
    place.refusal(&format!("{V3} --weights stem"), &["no Inception v3"]);
    for name in ["photos/down/0.png", "photos/down/1.JPG"] {
        let whole = fs::read(place.file(name)).unwrap();
        for bad in [&[][..], b"<html>", &whole[..whole.len() * 7 / 8]] {
            fs::write(place.file(name), bad).unwrap();
            place.refusal(&format!("{small} --data photos"), &[name]);
        }
        fs::write(place.file(name), whole).unwrap();
    }
}

#[test]
fn dumped_activations_are_those_of_each_image_in_any_micro_batch() {
    let (place, flags) = (Place::new(), "--train --image-size 32 --steps 1 --dump-activations");
    place.run(&format!("{flags} --batch 3 --micro-batch 2 --dump three"), &[]);
    place.run(&format!("{flags} --batch 1 --dump one"), &[]);
    let [three, one] = ["three", "one"].map(|file| place.tensor(file, "conv5.output.activation"));
    assert_eq!((three.len(), &three[..one.len()]), (3 * one.len(), &one[..]));
    assert!(
        one.contains(&0.0) && one.iter().any(|&it| it > 0.0) && one.iter().all(|&it| it >= 0.0)
    );
}

#[cfg(unix)]
#[test]
fn interrupted_run_saves_its_steps() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let (place, arguments) =
        (Place::new(), "--train --image-size 32 --batch 2 --learning-rate 0.001");
    let mut command = Command::new(env!("CARGO_BIN_EXE_unsnag-stress"));
    command
        .current_dir(&place.0)
        .args(format!("inception {arguments} --checkpoint saved --steps 9999999").split(' '));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    // With no terminal, the first line is that of the progress.
    assert!(lines.next().unwrap().contains("/9999999 steps"));
    // SAFETY: it only sends a signal, to a child that has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert!(
        lines.any(|line| line.starts_with("saving")) && child.wait().unwrap().code() == Some(130)
    );
    let steps = place.tensor("saved", "run.steps")[0] as usize;
    let [resumed, whole] = ["--checkpoint saved", ""]
        .map(|more| place.run(&format!("{arguments} --steps {} {more}", steps + 1), &[]));
    assert!(steps > 0 && resumed["weights_checksum"] == whole["weights_checksum"]);
}
