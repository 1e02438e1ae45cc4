import java.lang.reflect.Field;

/** Reads state for which ActiveMQ 6.2.7 has no accessor. Nothing is written. */
final class Private {
    private Private() {}

    @SuppressWarnings("unchecked")
    static <T> T field(Object owner, String name) {
        for (Class<?> type = owner.getClass(); type != null; type = type.getSuperclass()) {
            try {
                Field field = type.getDeclaredField(name);
                field.setAccessible(true);
                return (T) field.get(owner);
            } catch (ReflectiveOperationException e) {
                // A superclass may declare it.
            }
        }
        throw new IllegalStateException(owner.getClass() + " has no field " + name);
    }
}
