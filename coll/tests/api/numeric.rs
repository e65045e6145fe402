//! The numeric contract of docs/collectives.md.

use coll::{
    Algorithm, And, Average, BitAnd, BitOr, BitXor, Bool, Complex, Config, Located, Max,
    MaxLocation, Min, MinLocation, Or, Pod, Product, Reduction, Sum, Team, Xor, bf16, f16,
};

use crate::{job, watched};

/// The reduction of one value from each rank.
fn reduced<T: Pod + Send + Sync>(team: &mut Team, values: &[T], operator: impl Reduction<T>) -> T {
    let mut value = [values[team.rank()]];
    team.allreduce(&mut value, operator).unwrap();
    value[0]
}

#[test]
fn each_number_is_reduced_as_its_own_type() {
    job(2, |mut team| {
        macro_rules! check {
            ($($type:ty)*) => {$(
                assert_eq!(reduced(&mut team, &[<$type>::MIN, <$type>::MAX], Max), <$type>::MAX);
                assert_eq!(reduced(&mut team, &[3 as $type, 2 as $type], Product), 6 as $type);
                let pairs = [Located::new(<$type>::MAX, 1), Located::new(<$type>::MIN, -2)];
                assert_eq!(reduced(&mut team, &pairs, MinLocation), pairs[1]);
            )*};
        }
        check!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64);
        let narrow = [Complex::new(1.0_f32, 2.0), Complex::new(3.0, 4.0)];
        assert_eq!(reduced(&mut team, &narrow, Product), Complex::new(-5.0, 10.0));
        let wide = [Complex::new(1.0_f64, 2.0), Complex::new(3.0, 4.0)];
        assert_eq!(reduced(&mut team, &wide, Average), Complex::new(2.0, 3.0));
        Ok(())
    });
}

#[test]
fn each_operator_does_what_its_name_says() {
    job(3, |mut team| {
        let (team, bits) = (&mut team, [0b0111_u16, 0b0110, 0b1100]);
        assert_eq!(reduced(team, &bits, BitAnd), 0b0100);
        assert_eq!(reduced(team, &bits, BitOr), 0b1111);
        assert_eq!(reduced(team, &bits, BitXor), 0b1101);
        for (values, truths) in [([256, -1, 4], [1, 1, 1]), ([256, 0, 4], [0, 1, 0])] {
            let found = [reduced(team, &values, And), reduced(team, &values, Or)];
            assert_eq!([found[0], found[1], reduced(team, &values, Xor)], truths);
        }
        assert_eq!(reduced(team, &[1.0, 2.0, 6.0], Average), 3.0);
        let pairs = [(5, 9), (5, 4), (2, 0)].map(|(value, at)| Located::new(value, at));
        assert_eq!(reduced(team, &pairs, MaxLocation), pairs[1]);
        let mut mean = [[1.0, 2.0, 6.0][team.rank()]];
        team.scan(&mut mean, Average)?;
        assert_eq!(mean, [[1.0, 1.5, 3.0][team.rank()]]);
        Ok(())
    });
}

#[test]
fn integers_wrap_and_a_nan_on_any_rank_wins() {
    job(3, |mut team| {
        for len in [1, 31, 32, 33, 64, 65, 5000] {
            let mut bytes = vec![[5_u8, 253, 0][team.rank()]; len];
            team.allreduce(&mut bytes, Sum)?;
            assert_eq!(bytes, vec![2; len]);
            macro_rules! check_nan {
                ($($type:ty)*) => {$(for odd in 0..3 {
                    let mine = if team.rank() == odd { -<$type>::NAN } else { <$type>::MAX };
                    let (mut least, mut most) = (vec![mine; len], vec![mine; len]);
                    team.allreduce(&mut least, Min)?;
                    team.allreduce(&mut most, Max)?;
                    assert!(least.iter().chain(&most).all(|it| it.to_bits() == <$type>::NAN.to_bits()));
                })*};
            }
            check_nan!(f16 bf16 f32 f64);
        }
        assert_eq!(reduced(&mut team, &[i64::MAX, 1, 0], Sum), i64::MIN);
        assert_eq!(reduced(&mut team, &[-128_i8, -1, 1], Product), -128);
        assert!(reduced(&mut team, &[0.0_f32, -0.0, 0.0], Min).is_sign_negative());
        Ok(())
    });
}

#[test]
fn half_precision_rounds_after_each_addition() {
    job(4, |mut team| {
        // 2049 is a tie, which goes to 2048. Rounding only at the end would give 2052.
        let values = [2048.0, 1.0, 1.0, 1.0].map(f16::from_f32);
        assert_eq!(reduced(&mut team, &values, Sum).to_f32(), 2050.0);
        let values = [256.0, 1.0, 1.0, 1.0].map(bf16::from_f32);
        assert_eq!(reduced(&mut team, &values, Sum).to_f32(), 258.0);
        assert_eq!(reduced(&mut team, &[f16::MAX; 4], Average), f16::INFINITY);
        Ok(())
    });
}

#[test]
fn a_float_sum_has_the_same_bits_at_any_count_fragment_size_algorithm_and_vector_level() {
    let mut settings = vec![("COLL_VECTOR", "baseline"), ("COLL_REPRODUCIBLE", "1")];
    settings.extend(["auto", "100", "160k"].map(|size| ("COLL_FRAGMENT_SIZE", size)));
    let able = Algorithm::ALL.iter().filter(|it| it.serves(coll::raw::Collective::Allreduce));
    settings.extend(able.map(|algorithm| ("COLL_ALGORITHM", algorithm.name())));
    // From the left, the first gives 1. Exactly, they give 2 and 10.
    let four = (&[1e8_f32, 1.0, -1e8, 1.0][..], 0.0_f32);
    let five = (&[1e8_f32, 3.0, 6.0, -1e8, 1.0][..], 8.0);
    for (name, value) in settings {
        for (values, sum) in [four, five] {
            let mut config = Config::default();
            let config = config.set(name, value).unwrap();
            let sums = |mut team: Team| {
                for count in [1, 33, 9000] {
                    let mut sums = vec![values[team.rank()]; count];
                    team.allreduce(&mut sums, Sum)?;
                    let is_right = sums.iter().all(|it| it.to_bits() == sum.to_bits());
                    assert!(is_right, "{count} × {values:?} with {name}={value}");
                }
                team.close()
            };
            watched(|| config.threads(values.len(), sums)).unwrap();
        }
    }
}

#[test]
fn any_byte_is_a_valid_boolean() {
    job(2, |mut team| {
        let mut truth = [Bool::from(false)];
        if team.rank() == 0 {
            team.bcast(&mut [2_u8], 0)?;
            truth[0] = true.into();
        } else {
            team.bcast(&mut truth, 0)?;
        }
        assert_eq!(truth, [true.into()]);
        team.allreduce(&mut truth, And)?;
        assert_eq!(bytemuck::cast::<_, u8>(truth), 1);
        team.close()
    });
}
