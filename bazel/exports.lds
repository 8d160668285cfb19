/* Ops register themselves on load, so nothing else may leak into, or bind to, the process. */
{
  global: tso_*;
  local: *;
};
