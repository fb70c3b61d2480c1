"""Two numbers a row, and advice for labels that are no classes."""

import numpy as np
import pandas as pd
import pytest
from data import sample
from input_cases import refused
from pytest import approx

import rocstream as rs

Y, P = sample("balanced", 500)
PAIRS, Z = np.c_[1 - P, P], np.log(P / (1 - P))
LOGITS = np.c_[-Z / 2, Z / 2] + np.random.default_rng(1).normal(size=(len(Y), 1))
RIGHT = rs.evaluate(Y, P)


def assert_right(e):
    assert e.n_rows == len(Y)
    assert (e.roc_auc(), e.log_loss()) == approx((RIGHT.roc_auc(), RIGHT.log_loss()))


@pytest.mark.parametrize("labels", [Y, np.eye(2)[Y], np.eye(2, dtype=bool)[Y]])
@pytest.mark.parametrize(("scores", "logits"), [(PAIRS, False), (LOGITS, True)])
def test_a_pair_is_one_score_and_one_hot_is_one_label(labels, scores, logits):
    assert_right(rs.evaluate(labels, scores, np.ones(len(Y)), logits=logits))
    assert_right(rs.evaluate_stream({"label": labels, "score": scores}, logits=logits))
    evaluator = rs.Evaluator(logits=logits)
    for start in range(0, len(Y), 99):
        evaluator.update_arrays(labels[start : start + 99], scores[start : start + 99])
    assert_right(evaluator.result())


@pytest.mark.parametrize("scores", [LOGITS, np.round(PAIRS * 40), np.c_[P, P], np.c_[1 - Z, Z]])
@pytest.mark.parametrize("labels", [Y, np.eye(2)[Y]])
def test_any_other_pair_is_refused(labels, scores):
    with refused("not probabilities that sum to 1", "logits=True"):
        rs.evaluate(labels, scores)


def test_two_heads_stay_two_rows_in_every_batch():
    evaluator = rs.Evaluator()
    evaluator.update_arrays([[1, 1], [0, 1]], [[0.8, 0.7], [0.1, 0.6]])
    evaluator.update_arrays([[0, 1]], [[0.4, 0.6]])
    assert evaluator.result().n_rows == 6


@pytest.mark.parametrize(
    ("positive", "negative"), [("bad", "good"), ("Spam", "ham"), (0, 1), (1, 2), (False, True)]
)
def test_a_positive_class_that_sorts_first(positive, negative):
    labels = np.where(Y, positive, negative)
    for scores in (PAIRS[:, ::-1], pd.DataFrame(PAIRS[:, ::-1])):
        with refused("sorts before", "y_score[:, 0]"):
            rs.evaluate(labels, scores, positive=positive)
    for prefix in ("", "p_"):
        named = pd.DataFrame({f"{prefix}{positive}": P, f"{prefix}{negative}": 1 - P})
        for frame in (named, named.iloc[:, ::-1]):
            assert_right(rs.evaluate(labels, frame, positive=positive))


@pytest.mark.parametrize(
    "names", [["V1", "V2"], ["column_0", "column_1"], ["neg", "pos"], ["p0", "p1"]]
)
def test_a_number_in_a_name_is_no_class_by_itself(names):
    assert_right(rs.evaluate(Y, pd.DataFrame(PAIRS, columns=names)))
    assert_right(rs.evaluate(Y + 1, pd.DataFrame(PAIRS, columns=names), positive=2))


def test_one_hot_labels_go_by_names_too():
    scores = pd.DataFrame({"p1": P, "p0": 1 - P})
    for labels in (np.eye(2)[Y], pd.get_dummies(Y, prefix="y"), pd.DataFrame({1: Y, 0: 1 - Y})):
        assert_right(rs.evaluate(labels, scores))
    words = pd.get_dummies(np.where(Y, "fraud", "legit"))
    assert_right(rs.evaluate(words, pd.DataFrame({"fraud": P, "legit": 1 - P}), positive="fraud"))


def test_one_hot_rows_without_a_label():
    scores = np.vstack([LOGITS, [0, 1]])
    for blank in (np.nan, -100):
        assert_right(
            rs.evaluate(np.vstack([np.eye(2)[Y], [blank] * 2]), scores, logits=True, ignore=-100)
        )
    with refused("not one-hot"):
        rs.evaluate(np.vstack([np.eye(2)[Y], [0, 0]]), scores, logits=True)


def test_series_that_would_pair_up_two_ways():
    labels, scores = pd.Series(Y), pd.Series(P)
    with refused("y_true and y_score", "different orders"):
        rs.evaluate(labels, scores.sort_values())
    with refused("'label' and 'score'", "different orders"):
        rs.evaluate_stream({"label": labels, "score": scores.sort_values()})
    assert_right(rs.evaluate(labels.set_axis(labels.index[::-1] + 7), scores))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (P, "swapped"),
        (np.r_[0.0871, 0.3], "swapped"),
        (np.r_[0, 0.5, 1, P.round(1)], "soft labels"),
        (np.r_[0, 2, np.random.default_rng(0).poisson(1, 500)], "counts"),
    ],
)
def test_labels_that_are_no_classes_get_no_harmful_advice(labels, cause):
    with refused(cause) as caught:
        rs.evaluate(labels, np.zeros(len(labels)))
    assert "positive=" not in str(caught.value)
    assert "ignore=" not in str(caught.value)


def test_a_score_column_is_not_offered_as_the_label():
    for names in ({"label": "y_true", "score": "y_rate"}, {"score": "p"}):
        with refused("Choose from") as caught:
            rs.evaluate_stream({"y_rate": [0.5], "label_prob": [0.5], "p": [0.5]}, **names)
        assert "Did you mean" not in str(caught.value)


def test_words_for_no_value_and_several_ignored_labels():
    e = rs.evaluate(
        ["1", "NA", "2", "9", "?"], [0.1, 0.2, 0.3, 0.4, 0.5], positive=2, ignore=[9, "?"]
    )
    assert (e.n_negative, e.n_positive, e.n_unlabelled) == (1, 1, 3)


def test_a_measure_may_carry_its_threshold_wherever_it_is_named():
    e, text = rs.evaluate(Y, P, thresholds=[0.2, 0.7]), "precision(threshold=0.5)"
    with refused(text):
        e.to_table("precision")
    assert e.to_table(text)[text][0].as_py() == e.interval(text).value == e.confusion(0.5).precision
