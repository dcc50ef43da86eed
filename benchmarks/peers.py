"""Equivalent training code in PyTorch, scikit-learn and JAX.

The peers receive scaled data and run no validation pass. mltoolkit's times include scaling and validation.
"""

import itertools
import warnings

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier, MLPRegressor


def get_scaled_arrays(data, flatten=True):
    """Return the training split's inputs and targets after mltoolkit's preprocessing."""
    x = data.inputs.transform(data.encoded[data.train.rows], np.float32)
    y = data.targets.encode_targets(data.train.y)
    if data.task != "classification":
        y = data.targets.transform(y, 1, np.float32)
    if flatten:
        x = x.reshape(len(x), -1)
    return x, y


def build_torch_mlp(*layer_sizes):
    layers = []
    for input_size, output_size in itertools.pairwise(layer_sizes):
        layers += [torch.nn.Linear(input_size, output_size), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])  # no ReLU after the output layer


def train_with_torch(network, x, y, epochs, batch_size, lr=1e-3, memory_format=torch.contiguous_format):
    """Train with an explicit loop over tensors and fused Adam, which is PyTorch's fastest eager form."""
    x = torch.from_numpy(x)
    y = torch.from_numpy(y)
    loss_function = torch.nn.functional.cross_entropy
    if y.is_floating_point():
        loss_function = torch.nn.functional.mse_loss
    trainable_parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trainable_parameters, lr, fused=True)
    for _ in range(epochs):
        permutation = torch.randperm(len(x))
        x_batches = x[permutation].contiguous(memory_format=memory_format).split(batch_size)
        y_batches = y[permutation].split(batch_size)
        for x_batch, y_batch in zip(x_batches, y_batches, strict=True):
            optimizer.zero_grad()
            loss_function(network(x_batch), y_batch).backward()
            optimizer.step()


def train_with_sklearn(hidden_sizes, x, y, epochs, batch_size, lr=1e-3):
    estimator_class = MLPClassifier
    if y.dtype.kind == "f":
        estimator_class = MLPRegressor
    estimator = estimator_class(
        hidden_layer_sizes=hidden_sizes,
        alpha=0,
        batch_size=batch_size,
        learning_rate_init=lr,
        max_iter=epochs,
        n_iter_no_change=epochs,
    )
    with warnings.catch_warnings(action="ignore"):  # ConvergenceWarning at max_iter
        estimator.fit(x, y.ravel())


def build_jax_sweep(width, x, y, epochs, batch_size, learning_rates, seed_count):
    """Return a function that trains every (learning rate, seed) pair with vmap and scan. Its first call compiles."""
    import jax
    import jax.numpy as jnp
    import optax

    glorot_uniform = jax.nn.initializers.glorot_uniform()
    last_batch_start = len(x) // batch_size * batch_size

    def compute_loss(params, x_batch, y_batch):
        w1, b1, w2, b2 = params
        return jnp.mean((jax.nn.relu(x_batch @ w1 + b1) @ w2 + b2 - y_batch) ** 2)

    def train_run(lr, seed, x, y):
        w1_key, w2_key, shuffle_key = jax.random.split(jax.random.key(seed), 3)
        w1 = glorot_uniform(w1_key, (x.shape[1], width))
        w2 = glorot_uniform(w2_key, (width, 1))
        initial_params = (w1, jnp.zeros(width), w2, jnp.zeros(1))
        optimizer = optax.adam(lr)

        def train_step(state, batch_indices):
            params, optimizer_state = state
            grads = jax.grad(compute_loss)(params, x[batch_indices], y[batch_indices])
            updates, optimizer_state = optimizer.update(grads, optimizer_state)
            return (optax.apply_updates(params, updates), optimizer_state), None

        def train_epoch(state, epoch_key):
            permutation = jax.random.permutation(epoch_key, len(x))
            full_batches = permutation[:last_batch_start].reshape(-1, batch_size)
            state, _ = jax.lax.scan(train_step, state, full_batches)
            return train_step(state, permutation[last_batch_start:])

        initial_state = (initial_params, optimizer.init(initial_params))
        (final_params, _), _ = jax.lax.scan(train_epoch, initial_state, jax.random.split(shuffle_key, epochs))
        return final_params

    train_runs = jax.jit(jax.vmap(train_run, in_axes=(0, 0, None, None)))
    run_learning_rates = np.repeat(learning_rates, seed_count).astype(np.float32)
    run_seeds = np.tile(np.arange(seed_count), len(learning_rates))
    return lambda: jax.block_until_ready(train_runs(run_learning_rates, run_seeds, x, y))
