import numpy as np

from tiltyard.routing.effects import Effects, Prior


def test_message_passing_equals_the_dense_posterior():
    workers, kinds, random = 3, 4, np.random.default_rng(0)
    prior = Prior(np.array([0.1, -0.3, 0.6]), 0.5, np.array([0.2, 0.3, 0.4]), kind=0.2, interaction=0.04)
    between = np.kron(np.ones((kinds, kinds)), prior.shared + np.diag(prior.worker))
    precision = np.linalg.inv(between + np.kron(np.eye(kinds), 0.2 + 0.04 * np.eye(workers)))
    pull, effects = precision @ np.tile(prior.mean, kinds), Effects(prior)
    for kind in random.integers(kinds - 1, size=30):
        weights, reading = random.normal(size=workers), random.normal()
        effects.learn(str(kind), weights, 2.0, 2.0 * reading)
        row = np.kron(np.eye(kinds)[kind], weights)
        precision, pull = precision + 2.0 * np.outer(row, row), pull + 2.0 * reading * row
    covariance = np.linalg.inv(precision)
    for kind in range(kinds):
        part, posterior = slice(kind * workers, (kind + 1) * workers), effects.posterior(str(kind))
        np.testing.assert_allclose(posterior.mean, (covariance @ pull)[part])
        np.testing.assert_allclose(posterior.covariance, covariance[part, part])
