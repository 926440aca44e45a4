"""A second process that sends the safe command when the policy node hangs or dies."""
