"""Fit a line with TensorFlow, and say which device did the work."""

import tensorflow as tf

x = tf.linspace(-1.0, 1.0, 1000)
y = 3 * x + 2
slope, intercept = tf.Variable(0.0), tf.Variable(0.0)
optimizer = tf.keras.optimizers.SGD(learning_rate=0.5)

for _ in range(50):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((slope * x + intercept - y) ** 2)
    slope_gradient, intercept_gradient = tape.gradient(loss, [slope, intercept])
    optimizer.apply_gradients([(slope_gradient, slope), (intercept_gradient, intercept)])

print(f"TensorFlow {tf.__version__} on {loss.device}")
print(f"y = {slope.numpy():.2f} x + {intercept.numpy():.2f}")
